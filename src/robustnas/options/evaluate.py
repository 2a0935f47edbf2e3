"""The options of `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robustnas.core import limits
from robustnas.options import groups
from robustnas.options.base import option
from robustnas.options.outside import OutsideModel


class EvaluateOptions(
    groups.AttackSuite,
    OutsideModel,
    groups.DataSource,
    groups.ImageCount,
    groups.NetworkSize,
    groups.Output,
    groups.Seed,
    groups.Machine,
):
    """Measure a model's accuracy under attack."""

    command, function = "evaluate", "evaluate_saved"
    examples = (
        "runs/photos --data photos --suite whitebox",
        "net.py:make --weights net.pt --data cifar10 --attacks clean,pgd-linf:eps=4/255",
    )

    model: str | Path = option(groups.MODEL_HELP, kw_only=False, argument=True, resume="resolved")
    attacks: str | Sequence[str] | None = option(
        groups.ATTACKS_HELP, default=None, kw_only=False, resume="resolved"
    )
    save_examples: str | Path | None = option(
        "Draw clean and attacked images.", default=None, resume="free", metavar="PNG"
    )
    batch_size: int | None = option(
        "Images on the device at once.", default=None, resume="resolved", between=(1, limits.IMAGES)
    )
