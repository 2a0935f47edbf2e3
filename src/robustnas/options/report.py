"""The options of `report`."""

from __future__ import annotations

from pathlib import Path

from robustnas.options.base import Options, option


class ReportOptions(Options):
    """Write one self-contained HTML page for a run folder."""

    command, function = "report", "report"
    examples = ("runs/photos --figures pdf",)

    folder: str | Path = option("Any command's --out folder.", kw_only=False, argument=True, metavar="DIR")
    out: str | Path | None = option(
        "The HTML file.", default=None, metavar="FILE", shown_default="DIR/report.html"
    )
    figures: str | None = option("Also save each figure as pdf, svg or png.", default=None)
