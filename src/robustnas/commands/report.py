"""`report`: the HTML page of run folders."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.commands.groups import Overwriting
from robustnas.commands.options import command, option
from robustnas.core.errors import unknown

if TYPE_CHECKING:
    from robustnas.pipelines.report import ReportResult


class ReportOptions(Overwriting):
    """Write one self-contained HTML page for a run folder, or for several side by side."""

    command, function = "report", "report"
    examples = ("runs/photos --figures pdf", "runs/fast runs/trades --out recipes.html")

    folder: str | Path | Sequence[str | Path] = option(
        "Any command's --out folder, or several.",
        kw_only=False,
        argument=True,
        kind=list[str],
        metavar="DIR...",
    )
    out: str | Path | None = option(
        "The HTML file.",
        default=None,
        metavar="FILE",
        shown_default="DIR/report.html, or for several a new folder under runs/",
    )
    figures: str | None = option("Also save each figure as pdf, svg or png.", default=None)


_FIGURE_FORMATS = ("pdf", "svg", "png")


@command(ReportOptions)
def report(options: ReportOptions) -> ReportResult:
    """Write one self-contained page, also for an unfinished run. Several folders are set side by side.

    Returns:
        The page's `path`, and those of any `figures`, which are saved in a folder beside it.

    Example:
        >>> robustnas.report(["runs/fast", "runs/trades"], out="recipes.html").path
    """
    from robustnas.pipelines.report import write_report

    form = options.figures and options.figures.lower()
    if form is not None and form not in _FIGURE_FORMATS:
        raise unknown("figure format", form, _FIGURE_FORMATS)
    given = [options.folder] if isinstance(options.folder, str | os.PathLike) else options.folder
    return write_report(
        [Path(each) for each in given], Path(options.out) if options.out else None, form, options.force
    )
