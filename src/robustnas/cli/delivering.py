"""The commands that hand results over: export, predict, report and list."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robustnas.cli import options as o
from robustnas.cli.output import Result, aligned, perform

_MODEL = "A run folder, or a model file."
_UNUSED_SEED = "Accepted as elsewhere; nothing here is random."


def export(
    model: Annotated[str, Argument(help=_MODEL)],
    out: Annotated[Path, Option(help="A file that ends in .onnx or .pt2.")],
    as_json: o.Json = False,
) -> None:
    """Write a model as ONNX or .pt2, checked against its source."""
    perform("export", locals(), _export_summary)


def _export_summary(result: Result) -> Iterator[str]:
    yield f"Wrote {result['path']}. Its logits are within {result['max_difference']:.1g} of the model's."
    yield f"It takes float images in [0, 1], shaped N×{'×'.join(map(str, result['image_shape']))}."


def predict(
    model: Annotated[str, Argument(help=_MODEL)],
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="Picture files, or folders of them.")],
    seed: Annotated[int, Option(help=_UNUSED_SEED)] = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Classify picture files."""
    perform(
        "predict", {name: value for name, value in locals().items() if name != "seed"}, _prediction_summary
    )


def _prediction_summary(result: Result) -> Iterator[str]:
    read = [each for each in result["predictions"] if not each["error"]]
    yield from aligned([[each["label"], f"{each['probability']:.1%}", each["path"]] for each in read])
    yield from (f"Not read: {each['error']}." for each in result["predictions"] if each["error"])


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="Any command's --out folder.")],
    out: Annotated[Path | None, Option(help="The HTML file.", show_default="DIR/report.html")] = None,
    figures: Annotated[str | None, Option(help="Also save each figure as pdf, svg or png.")] = None,
    as_json: o.Json = False,
) -> None:
    """Write one self-contained HTML page for a run folder."""
    perform("report", locals(), lambda result: [result["path"], *result["figures"]])


def list_names(
    kind: Annotated[str | None, Argument(help="Such as proxies, attacks or architectures.")] = None,
    as_json: o.Json = False,
) -> None:
    """List the names that other commands accept."""
    perform("names", locals(), _names_summary)


def _names_summary(result: Result) -> Iterator[str]:
    for kind, names in result.items():
        yield textwrap.fill(
            f"{kind}: {', '.join(names)}", 100, subsequent_indent="    ", break_on_hyphens=False
        )
