"""`analyze`: which operations a search's best networks use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.commands.options import Options, command, option
from robustnas.core import limits

if TYPE_CHECKING:
    from robustnas.pipelines.analyze import Analysis


class AnalyzeOptions(Options):
    """Show which operations the best networks of a search use."""

    command, function = "analyze", "analyze"
    examples = ("runs/search --top 20",)

    folder: str | Path = option("The --out folder of a search or a run.", kw_only=False, argument=True)
    top: int | None = option(
        "How many of the best to look at.", default=None, between=(1, limits.BUDGET), shown_default="a tenth"
    )


@command(AnalyzeOptions)
def analyze(options: AnalyzeOptions) -> Analysis:
    """Compare the `top` networks, by default the best tenth, with all that the search tried.

    Returns:
        For each kind of cell, how often each operation occurs in the best networks and in all.

    Example:
        >>> robustnas.analyze("runs/search", top=20).cells["normal"]["skip_connect"].top_mean
    """
    from robustnas.pipelines.analyze import analyse_search

    return analyse_search(Path(options.folder), options.top)
