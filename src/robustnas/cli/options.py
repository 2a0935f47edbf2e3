"""Options that several commands share. Nothing in this package imports torch until a command runs."""

from pathlib import Path
from typing import Annotated

from typer import Option

_DATA, _NETWORK, _LIMITS, _MACHINE = "Data", "Network size", "Limits on the final network", "Machine"
DEFAULT_DATA = "fashion-mini"

Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Out = Annotated[Path | None, Option(help="Folder for the results. Repeat the command to resume it.")]
RequiredOut = Annotated[Path, Option(help="Folder for the results. Repeat the command to resume it.")]
Seed = Annotated[int, Option(help="Seed of everything random.")]
Preset = Annotated[str, Option(help="quick, standard or paper.")]

_DATA_HELP = "A data set's name, an image folder, a label CSV, an .npz folder or an official archive."
Data = Annotated[str, Option(help=_DATA_HELP, rich_help_panel=_DATA)]
OptionalData = Annotated[
    str | None, Option(help=_DATA_HELP, show_default=DEFAULT_DATA, rich_help_panel=_DATA)
]
ImageSize = Annotated[str | None, Option(help="Resize to SIDE or HEIGHTxWIDTH.", rich_help_panel=_DATA)]
TestImages = Annotated[int | None, Option(help="Use only the first N test images.", rich_help_panel=_DATA)]

Cells = Annotated[
    int | None, Option(help="Cells; for NAS-Bench-201, cells a stage.", rich_help_panel=_NETWORK)
]
Channels = Annotated[int | None, Option(help="Width of the first cell.", rich_help_panel=_NETWORK)]

MaxParams = Annotated[int | None, Option(help="Most parameters.", rich_help_panel=_LIMITS)]
MaxMacs = Annotated[int | None, Option(help="Most multiply-accumulates an image.", rich_help_panel=_LIMITS)]
MaxLatency = Annotated[
    float | None, Option(help="Most milliseconds an image on this device.", rich_help_panel=_LIMITS)
]
Skips = Annotated[int | None, Option(help="Exactly N skips in the normal cell.", rich_help_panel=_LIMITS)]
Budget = Annotated[int | None, Option(help="Distinct architectures to measure at the highest fidelity.")]

Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:N or mps.", show_default="the best", rich_help_panel=_MACHINE)
]
Workers = Annotated[
    int | None,
    Option(
        help="Processes; threads, for work on one model.",
        show_default="to suit the machine",
        rich_help_panel=_MACHINE,
    ),
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread candidates over a Ray cluster.", rich_help_panel=_MACHINE),
]

Proxies = Annotated[str, Option(help="Proxies with commas between, such as zcp,naswot:batch=32.")]
Attacks = Annotated[str | None, Option(help="Attacks with commas between, such as clean,pgd-linf:eps=4/255.")]
Suite = Annotated[str | None, Option(help="quick, whitebox or comprehensive.")]
_RECIPE_HELP = "A recipe's name, with any :key=value settings, or a TOML file."
Recipe = Annotated[str, Option(help=_RECIPE_HELP)]
OptionalRecipe = Annotated[str | None, Option(help=_RECIPE_HELP)]
Epochs = Annotated[int | None, Option(help="Epochs of training.")]
Eps = Annotated[str | None, Option(help="The l∞ radius of training and of the final attack, such as 8/255.")]
