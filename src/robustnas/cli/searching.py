"""The commands that search: run, search and analyze."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robustnas.cli import options as o
from robustnas.cli.output import Result, aligned, evaluation_lines, network_lines, perform
from robustnas.reports import tables

_SPACE = "darts, nb201 or wrn, with any :key=value settings."
_STRATEGY = "random, evolution, reinforce, nsga2, bayes or es-crna-me, with any :key=value settings."
_MEASURED = "Table, supernet and train evaluators"


def run(
    data: o.Data = o.DEFAULT_DATA,
    out: o.Out = None,
    preset: o.Preset = "quick",
    method: Annotated[str, Option(help="proxy (our default proxy), zcp or es-crna-me.")] = "proxy",
    space: Annotated[str, Option(help=_SPACE)] = "darts",
    proxy: Annotated[str | None, Option(help="The proxy that ranks candidates.")] = None,
    strategy: Annotated[str | None, Option(help=_STRATEGY)] = None,
    budget: o.Budget = None,
    max_params: o.MaxParams = None,
    max_macs: o.MaxMacs = None,
    max_latency_ms: o.MaxLatency = None,
    skips: o.Skips = None,
    refine: Annotated[int | None, Option(metavar="K", help="Race the top K by short training first.")] = None,
    recipe: o.OptionalRecipe = None,
    epochs: o.Epochs = None,
    eps: o.Eps = None,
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
    """Search, train the winner adversarially, attack it, save it and report."""
    perform("run", locals(), _run_summary)


def _run_summary(result: Result) -> Iterator[str]:
    yield from network_lines(result)
    yield from evaluation_lines(result["evaluation"])
    yield f"pgd-linf is PGD-20 at {255 * result['eps']:g}/255."
    if result["suite"]:
        yield from ["", *evaluation_lines(result["suite"])]
    yield from ["", f"Model   {result['model']}", f"Report  {result['report']}"]


def search(
    out: o.RequiredOut,
    space: Annotated[str | None, Option(help=_SPACE, show_default="darts, or the table's")] = None,
    evaluator: Annotated[
        str | None, Option(help="proxy, supernet, table or train.", show_default="proxy")
    ] = None,
    strategy: Annotated[str, Option(help=_STRATEGY)] = "random",
    budget: o.Budget = None,
    proxy: Annotated[
        str | None, Option(help="The proxy evaluator's proxy. Otherwise, a warm start for bayes.")
    ] = None,
    top: Annotated[int, Option(help="How many of the best to rank exactly and report.")] = 10,
    prune: Annotated[bool, Option(help="Skip work on candidates that cannot reach the top.")] = True,
    preset: o.Preset = "quick",
    table: Annotated[str | None, Option(help="A CSV or a benchmark.", rich_help_panel=_MEASURED)] = None,
    target: Annotated[
        str | None, Option(help="The table's column, or several to average.", rich_help_panel=_MEASURED)
    ] = None,
    attacks: o.Attacks = None,
    suite: o.Suite = None,
    supernet: Annotated[
        Path | None,
        Option(help="An earlier search's folder, to reuse its supernet.", rich_help_panel=_MEASURED),
    ] = None,
    recipe: o.OptionalRecipe = None,
    epochs: o.Epochs = None,
    images: Annotated[
        int | None, Option(help="Validation images at full fidelity.", rich_help_panel=_MEASURED)
    ] = None,
    low_images: Annotated[
        int | None, Option(help="Images at low fidelity.", rich_help_panel=_MEASURED)
    ] = None,
    search_cells: Annotated[
        int | None, Option(help="Cells while measuring, if not the final network's.")
    ] = None,
    search_channels: Annotated[
        int | None, Option(help="Channels while measuring, if not the final network's.")
    ] = None,
    max_params: o.MaxParams = None,
    max_macs: o.MaxMacs = None,
    max_latency_ms: o.MaxLatency = None,
    skips: o.Skips = None,
    data: o.OptionalData = None,
    image_size: o.ImageSize = None,
    cells: o.Cells = None,
    channels: o.Channels = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Search a space with any strategy and any evaluator."""
    perform("search", locals(), _search_summary)


def _search_summary(result: Result) -> Iterator[str]:
    yield from aligned(tables.candidate_table(result["top"]))
    counts = "{evaluations} candidates, {bounded} of them only bounded and {failures} failed".format(**result)
    yield f"\n{counts}. Stopped because {result['stopped']}."


def analyze(
    folder: Annotated[Path, Argument(help="The --out folder of a search or a run.")],
    top: Annotated[
        int | None, Option(help="How many of the best to look at.", show_default="a tenth")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Show which operations the best networks of a search use."""
    perform("analyze", locals(), _analysis_summary)


def _analysis_summary(result: Result) -> Iterator[str]:
    for kind, operations in result["cells"].items():
        yield f"The {kind} cell, in the top {result['top']} of {result['candidates']}:"
        yield from [*aligned(tables.operation_table(operations)), ""]
