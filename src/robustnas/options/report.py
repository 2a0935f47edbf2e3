"""The options of `report`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robustnas.options.base import Options, option


class ReportOptions(Options):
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
