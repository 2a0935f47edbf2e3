"""The options of `analyze`."""

from __future__ import annotations

from pathlib import Path

from robustnas.core import limits
from robustnas.options.base import Options, option


class AnalyzeOptions(Options):
    """Show which operations the best networks of a search use."""

    command, function = "analyze", "analyze"
    examples = ("runs/search --top 20",)

    folder: str | Path = option("The --out folder of a search or a run.", kw_only=False, argument=True)
    top: int | None = option(
        "How many of the best to look at.", default=None, between=(1, limits.BUDGET), shown_default="a tenth"
    )
