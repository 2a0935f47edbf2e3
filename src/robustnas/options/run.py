"""The options of `run`."""

from __future__ import annotations

from robustnas.core import limits
from robustnas.options import groups
from robustnas.options.base import option


class RunOptions(
    groups.Output,
    groups.DataSource,
    groups.Searching,
    groups.Limits,
    groups.Training,
    groups.Radius,
    groups.AttackSuite,
    groups.ImageCount,
    groups.NetworkSize,
    groups.Seed,
    groups.Watching,
    groups.Machine,
):
    """Search, train the winner adversarially, attack it, save it and report."""

    command, function = "run", "run"
    examples = ("--data photos --out runs/photos", "--method zcp --data cifar10 --preset paper")

    method: str = option("proxy (our default proxy), zcp or es-crna-me.", default="proxy", resume="always")
    refine: int | None = option(
        "Race the top K by short training first.",
        default=None,
        resume="always",
        between=(1, limits.BUDGET),
        metavar="K",
    )
