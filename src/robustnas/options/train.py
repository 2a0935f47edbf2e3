"""The options of `train`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options import groups
from robustnas.options.base import option

if TYPE_CHECKING:
    from robustnas.training.recipes import Recipe


class TrainOptions(
    groups.Output,
    groups.DataSource,
    groups.Training,
    groups.Radius,
    groups.AttackSuite,
    groups.ImageCount,
    groups.NetworkSize,
    groups.Seed,
    groups.Machine,
):
    """Train one architecture, and attack it on the test images."""

    command, function = "train", "train"
    examples = ("resnet18 --data cifar10 --recipe pgd --out runs/resnet", "runs/search --out runs/winner")

    arch: str | Path = option(
        "An architecture's text, a published name or a search's folder.",
        kw_only=False,
        argument=True,
        resume="resolved",
    )
    out: str | Path = option()
    recipe: str | Path | Recipe = option(default="fast")
    batch_size: int | None = option(
        "Images a step, over all ranks together.", default=None, resume="resolved"
    )
    lr: float | None = option("The peak learning rate.", default=None, resume="resolved")
    threats: str | Sequence[str] | None = option(
        "The multi recipe's attacks, with commas between.", default=None, resume="resolved"
    )
