"""The commands that use proxies alone: score and correlate."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robustnas.cli import options as o
from robustnas.cli.output import Result, aligned, perform
from robustnas.reports import tables


def score(
    archs: Annotated[
        list[str] | None, Argument(metavar="[ARCH]...", help="Texts, names or search folders.")
    ] = None,
    file: Annotated[
        Path | None, Option("--archs", help="One ARCH a line, or a table with an arch column.")
    ] = None,
    proxy: o.Proxies = "default",
    data: o.Data = o.DEFAULT_DATA,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    out: o.Out = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Score architectures by training-free proxies."""
    perform("score_archs", locals(), _score_summary)


def _score_summary(result: Result) -> Iterator[str]:
    yield from aligned(tables.score_table(result["rows"]))
    for number, row in enumerate(result["rows"], start=1):
        yield from (f"Row {number}, {proxy}: {cause}." for proxy, cause in row["failures"].items())


def correlate(
    table: Annotated[str, Argument(help="A CSV with an arch column, or a benchmark's name or files.")],
    target: Annotated[str, Option(help="Columns of known results, with commas between.")],
    proxy: o.Proxies = "default",
    sample: Annotated[int | None, Option(help="Use a seeded sample of N rows.")] = None,
    sweep: Annotated[str | None, Option(help="Repeat each proxy over a setting, such as t=5e4,5e6.")] = None,
    data: o.Data = o.DEFAULT_DATA,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    out: Annotated[
        Path | None, Option(help="Folder to resume from, and for the scatter plots' report.")
    ] = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Measure how well proxies rank a benchmark's networks."""
    perform("correlate", locals(), _correlation_summary)


def _correlation_summary(result: Result) -> Iterator[str]:
    for target, proxies in result["targets"].items():
        yield from [f"Against {target}, n = {result['n']}:", *aligned(tables.agreement_table(proxies)), ""]
    if result["report"]:
        yield f"Scatter plots  {result['report']}"
