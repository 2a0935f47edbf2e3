"""The options of `score`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options import groups
from robustnas.options.base import option

if TYPE_CHECKING:
    from robustnas.core.registry import Spec
    from robustnas.models.starting import Anything


class ScoreOptions(groups.DataSource, groups.NetworkSize, groups.Output, groups.Seed, groups.Cluster):
    """Score architectures by training-free proxies."""

    command, function = "score", "score_archs"
    examples = ("darts_v2 resnet18 --proxy zcp,naswot", "--archs candidates.txt --out runs/scores")

    archs: Sequence[str | Path | Anything] | None = option(
        "Architectures' texts, published names, search folders or file.py:factory, which is run as code.",
        default=None,
        kw_only=False,
        argument=True,
        kind=list[str],
        metavar="[ARCH]...",
        resume="resolved",
    )
    proxy: Spec | Sequence[Spec] = option(
        groups.PROXIES_HELP, default="default", kw_only=False, resume="resolved"
    )
    file: str | Path | None = option(
        "One ARCH a line, or a table with an arch column.",
        default=None,
        flag="--archs",
        metavar="FILE",
        resume="resolved",
    )
