"""The commands that train given architectures: train and compare."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from robustnas.cli import options as o
from robustnas.cli.output import Result, evaluation_lines, network_lines, perform


def train(
    arch: Annotated[str, Argument(help="An architecture's text, a published name or a search's folder.")],
    out: o.RequiredOut,
    data: o.Data = o.DEFAULT_DATA,
    recipe: o.Recipe = "fast",
    epochs: o.Epochs = None,
    batch_size: Annotated[int | None, Option(help="Images a step, over all ranks together.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    eps: o.Eps = None,
    threats: Annotated[str | None, Option(help="The multi recipe's attacks, with commas between.")] = None,
    suite: o.Suite = None,
    images: o.TestImages = None,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Train one architecture, and attack it on the test images."""
    perform("train", locals(), _train_summary)


def _train_summary(result: Result) -> Iterator[str]:
    yield from network_lines(result)
    yield from evaluation_lines(result["evaluation"])
    yield f"\nEpoch {result['best_epoch']} of {len(result['epochs'])} is saved as {result['model']}"


def compare(
    archs: Annotated[list[str], Argument(metavar="ARCH...", help="Texts, names or search folders.")],
    out: o.Out = None,
    data: o.Data = o.DEFAULT_DATA,
    recipe: o.Recipe = "fast",
    epochs: o.Epochs = None,
    attacks: o.Attacks = None,
    suite: o.Suite = None,
    form: Annotated[
        Literal["markdown", "csv", "latex"], Option("--format", help="How to print the table.")
    ] = "markdown",
    images: o.TestImages = None,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Train several architectures under one recipe, attack them, and print a paper-style table."""
    options = {name: value for name, value in locals().items() if name != "form"}
    perform("compare", options, lambda result: Path(result["tables"][form]).read_text("utf-8").splitlines())
