"""The options of `compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from robustnas.options import groups
from robustnas.options.base import option

if TYPE_CHECKING:
    from robustnas.comparing.entrants import Entrants
    from robustnas.training.recipes import Recipe


class CompareOptions(
    groups.Output,
    groups.DataSource,
    groups.Training,
    groups.Radius,
    groups.AttackList,
    groups.ImageCount,
    groups.NetworkSize,
    groups.Seed,
    groups.Cluster,
):
    """Train several architectures under one recipe, attack them, and print a paper-style table."""

    command, function = "compare", "compare"
    examples = (
        "runs/search darts_v2 resnet18 --suite whitebox --format latex",
        "narrow=small-resnet:channels=8 wide=small-resnet:channels=32 --seeds 3 --suite quick,comprehensive",
    )

    archs: Entrants = option(
        "Architectures, search folders, file.py:factory or hf:REPOSITORY. Name one as NAME=ARCH, and give "
        "it a size of its own as ARCH:cells=N:channels=N. Python also takes modules, and a dict by name.",
        kw_only=False,
        argument=True,
        kind=list[str],
        metavar="ARCH...",
        resume="resolved",
    )
    seeds: int = option(
        "Train each entrant N times, with seeds counted from --seed. The table then has means, 95% "
        "intervals and paired differences.",
        default=1,
        between=(1, 1000),
        metavar="N",
    )
    suite: str | Sequence[str] | None = option(  # type: ignore[assignment]
        "Named lists of attacks with commas between, such as quick,comprehensive.",
        default=None,
        shown_default="quick",
    )
    recipe: str | Path | Recipe = option(default="fast")
    form: str = option(
        "How to print the table.",
        default="markdown",
        init=False,
        flag="--format",
        kind=Literal["markdown", "csv", "latex"],
    )
