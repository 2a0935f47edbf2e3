"""The options of `correlate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.core import limits
from robustnas.options import groups
from robustnas.options.base import option

if TYPE_CHECKING:
    from robustnas.core.registry import Spec


class CorrelateOptions(groups.DataSource, groups.NetworkSize, groups.Output, groups.Seed, groups.Cluster):
    """Measure how well proxies rank a benchmark's networks."""

    command, function = "correlate", "correlate"
    examples = ("results.csv --target pgd --proxy zcp,naswot --sample 200 --out runs/proxies",)

    table: str | Path = option(
        "A CSV with an arch column, or a benchmark's name or files.",
        kw_only=False,
        argument=True,
        resume="resolved",
    )
    target: str | Sequence[str] = option(
        "Columns of known results, with commas between.", kw_only=False, resume="resolved"
    )
    proxy: Spec | Sequence[Spec] = option(
        groups.PROXIES_HELP, default="default", kw_only=False, resume="resolved"
    )
    sample: int | None = option(
        "Use a seeded sample of N rows.", default=None, resume="resolved", between=(2, limits.TABLE_ROWS)
    )
    seeds: int = option(
        "Score the same rows N times, with the proxies' seeds counted from --seed, and give means.",
        default=1,
        between=(1, 1000),
        metavar="N",
    )
    sweep: str | None = option(
        "Repeat each proxy over a setting, such as t=5e4,5e6.", default=None, resume="resolved"
    )
    out: str | Path | None = option("Folder to resume from, and for the scatter plots' report.", default=None)
