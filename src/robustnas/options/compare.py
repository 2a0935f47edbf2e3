"""The options of `compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from robustnas.options import groups
from robustnas.options.base import option

if TYPE_CHECKING:
    from robustnas.training.recipes import Recipe


class CompareOptions(
    groups.Output,
    groups.DataSource,
    groups.Training,
    groups.AttackList,
    groups.ImageCount,
    groups.NetworkSize,
    groups.Seed,
    groups.Cluster,
):
    """Train several architectures under one recipe, attack them, and print a paper-style table."""

    command, function = "compare", "compare"
    examples = ("runs/search darts_v2 resnet18 --suite whitebox --format latex",)

    archs: Sequence[str | Path] = option(
        groups.ARCHS_HELP, kw_only=False, argument=True, kind=list[str], metavar="ARCH...", resume="resolved"
    )
    recipe: str | Path | Recipe = option(default="fast")
    form: str = option(
        "How to print the table.",
        default="markdown",
        init=False,
        flag="--format",
        kind=Literal["markdown", "csv", "latex"],
    )
