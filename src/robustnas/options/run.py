"""The options of `run`."""

from __future__ import annotations

from collections.abc import Sequence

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
    """From images to a robust model: choose a network, train it, attack it, save it and report."""

    command, function = "run", "run"
    examples = (
        "--data photos --minutes 2 --max-params 64000 --out runs/photos",
        "--data photos --minutes 10 --baseline",
        "--method zcp --data cifar10 --preset paper",
    )

    minutes: float | None = option(
        "Time for the whole command. The plan follows from this machine's speed.",
        default=None,
        between=(0.01, 1_000_000),
        shown_default="a fixed, reproducible amount of work",
    )
    baseline: bool = option(
        "Also train small-resnet at the same size for the same time, and give the difference.", default=False
    )
    method: str | None = option(
        "auto, proxy, zcp or es-crna-me.",
        default=None,
        resume="resolved",
        shown_default="auto; proxy with a flag that belongs to it",
    )
    budget: int | None = option(
        "Architectures to measure. For auto, shapes to race: 1 turns the race off, and there are up to 6.",
        default=None,
    )
    threats: str | Sequence[str] | None = option(
        "Attacks to train against and be judged by, with commas between.", default=None, resume="resolved"
    )
    refine: int | None = option(
        "Race the top K by short training first.",
        default=None,
        resume="always",
        between=(1, limits.BUDGET),
        metavar="K",
    )
