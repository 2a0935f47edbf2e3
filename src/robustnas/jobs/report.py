"""The HTML report of one run folder, or of several side by side."""

import os
from dataclasses import dataclass
from pathlib import Path

from robustnas.core.errors import UsageError, unknown
from robustnas.core.files import write_atomically
from robustnas.core.results import Result
from robustnas.options.base import job
from robustnas.options.report import ReportOptions
from robustnas.reports.contents import Contents
from robustnas.reports.page import Page
from robustnas.reports.style import figure_bytes
from robustnas.runs.folder import REPORT, RunFolder, default_folder

FIGURE_FORMATS = ("pdf", "svg", "png")


@dataclass(frozen=True)
class ReportResult(Result):
    path: Path
    figures: list[Path]


@job(ReportOptions)
def report(options: ReportOptions) -> ReportResult:
    """Write one self-contained page, also for an unfinished run. Several folders are set side by side.

    Returns:
        The page's `path`, and those of any `figures`, which are saved in a folder beside it.

    Example:
        >>> robustnas.report(["runs/fast", "runs/trades"], out="recipes.html").path
    """
    form = options.figures and options.figures.lower()
    if form is not None and form not in FIGURE_FORMATS:
        raise unknown("figure format", form, FIGURE_FORMATS)
    given = [options.folder] if isinstance(options.folder, str | os.PathLike) else options.folder
    folders = {Path(each).resolve(): RunFolder.read(Path(each)) for each in given}
    if not folders:
        raise UsageError("Give at least one run folder.")
    path = Path(options.out) if options.out else _default_page(list(folders.values()))
    if path.is_dir():
        path = path / REPORT
    names = _short_names(list(folders))
    page = Page.of({name: Contents.of(folder) for name, folder in zip(names, folders.values(), strict=True)})
    write_atomically(path, page.html())
    saved = []
    if form:
        for name, draw in page.drawings().items():
            saved.append(path.parent / "figures" / f"{name}.{form}")
            write_atomically(saved[-1], figure_bytes(draw(), form))
    return ReportResult(path, saved)


def _default_page(folders: list[RunFolder]) -> Path:
    if len(folders) == 1:
        return folders[0].path / REPORT
    return default_folder("report", {"folders": [folder.path.resolve() for folder in folders]}) / REPORT


def _short_names(paths: list[Path]) -> list[str]:
    """The fewest last parts of the paths that tell them apart."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [str(Path(*path.parts[-depth:])) for path in paths]
