"""The HTML report of one run folder, or of several side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robustnas.core.errors import UsageError
from robustnas.core.output_files import OutputFile
from robustnas.core.results import Result
from robustnas.reports.contents import Contents
from robustnas.reports.page import Page
from robustnas.reports.style import figure_bytes
from robustnas.runs.folder import REPORT, RunFolder, default_folder


@dataclass(frozen=True)
class ReportResult(Result):
    path: Path
    figures: list[Path]


def write_report(
    given: Sequence[Path], out: Path | None = None, form: str | None = None, force: bool = False
) -> ReportResult:
    """`form` is that in which each figure is also saved."""
    folders = {each.resolve(): RunFolder.read(each) for each in given}
    if not folders:
        raise UsageError("Give at least one run folder.")
    path = out or _default_page(list(folders.values()))
    if path.is_dir():
        path = path / REPORT
    # A run folder reserves the name of its page.
    is_own = path.name == REPORT and RunFolder.find(path.parent) is not None
    file, names = OutputFile(path, "report", force or is_own), _short_names(list(folders))
    page = Page.of({name: Contents.of(folder) for name, folder in zip(names, folders.values(), strict=True)})
    drawings = page.drawings() if form else {}
    figures = {
        name: OutputFile(path.parent / "figures" / f"{name}.{form}", "report", force) for name in drawings
    }
    file.write(page.html())
    for name, draw in drawings.items():
        figures[name].write(figure_bytes(draw(), str(form)))
    return ReportResult(path, [each.path for each in figures.values()])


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
