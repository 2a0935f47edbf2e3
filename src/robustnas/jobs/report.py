"""The HTML report of a run folder."""

from dataclasses import dataclass
from pathlib import Path

from robustnas.core.errors import unknown
from robustnas.core.files import write_atomically
from robustnas.options.base import job
from robustnas.options.report import ReportOptions
from robustnas.reports.page import render
from robustnas.reports.sections import sections_of
from robustnas.reports.style import figure_bytes
from robustnas.runs.folder import REPORT, RunFolder

FIGURE_FORMATS = ("pdf", "svg", "png")


@dataclass(frozen=True)
class ReportResult:
    path: Path
    figures: list[Path]


@job(ReportOptions)
def report(options: ReportOptions) -> ReportResult:
    """Write one self-contained page, also for an unfinished run. `figures` saves each one beside it."""
    if options.figures is not None and options.figures.lower() not in FIGURE_FORMATS:
        raise unknown("figure format", options.figures, FIGURE_FORMATS)
    run = RunFolder.read(Path(options.folder))
    path, sections = Path(options.out) if options.out else run.path / REPORT, sections_of(run)
    write_atomically(path, render(run, sections))
    saved = []
    for section in sections if options.figures else ():
        for name, figure in section.figures.items():
            saved.append(path.parent / "figures" / f"{name}.{str(options.figures).lower()}")
            write_atomically(saved[-1], figure_bytes(figure, str(options.figures).lower()))
    return ReportResult(path, saved)
