"""The commands that attack trained models: evaluate and transfer."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robustnas.cli import options as o
from robustnas.cli.output import aligned, evaluation_lines, perform
from robustnas.reports import tables

_MODEL = "A run folder, a .safetensors or .pt2 file, file.py:factory, or an ARCH with --weights."
_FOREIGN = "Other people's models"


def evaluate(
    model: Annotated[str, Argument(help=_MODEL)],
    attacks: o.Attacks = None,
    suite: o.Suite = None,
    data: o.Data = o.DEFAULT_DATA,
    images: o.TestImages = None,
    weights: Annotated[Path | None, Option(help="A state dict.", rich_help_panel=_FOREIGN)] = None,
    mean: Annotated[str | None, Option(help="Such as 0.49,0.48,0.45.", rich_help_panel=_FOREIGN)] = None,
    std: Annotated[str | None, Option(help="Such as 0.25,0.24,0.26.", rich_help_panel=_FOREIGN)] = None,
    save_examples: Annotated[
        Path | None, Option(metavar="PNG", help="Draw clean and attacked images.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Images on the device at once.")] = None,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    out: o.Out = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Measure a model's accuracy under attack."""
    perform("evaluate_saved", locals(), evaluation_lines)


def transfer(
    models: Annotated[list[str], Argument(metavar="MODEL MODEL...", help=_MODEL)],
    attack: Annotated[str, Option(help="The attack that makes the images.")] = "pgd-linf",
    data: o.Data = o.DEFAULT_DATA,
    images: o.TestImages = None,
    weights: Annotated[
        list[str] | None,
        Option(help="Once for each model that needs it, in order.", rich_help_panel=_FOREIGN),
    ] = None,
    mean: Annotated[
        list[str] | None, Option(help="Once for all of those models, or for each.", rich_help_panel=_FOREIGN)
    ] = None,
    std: Annotated[
        list[str] | None, Option(help="Once for all of those models, or for each.", rich_help_panel=_FOREIGN)
    ] = None,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    out: o.Out = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Attack each model, and test the others on the same images."""
    perform("transfer", locals(), lambda result: aligned(tables.transfer_table(result["accuracy"])))
