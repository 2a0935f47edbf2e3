"""The options of `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robustnas.core import limits
from robustnas.options import groups
from robustnas.options.base import option


class EvaluateOptions(
    groups.AttackSuite,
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
    weights: str | Path | None = option(
        "A state dict.", default=None, resume="resolved", metavar="FILE", panel=groups.FOREIGN
    )
    mean: str | Sequence[float] | None = option(
        "The mean that the model expects taken off, such as 0.49,0.48,0.45.",
        default=None,
        resume="resolved",
        panel=groups.FOREIGN,
    )
    std: str | Sequence[float] | None = option(
        "The deviation to divide by, such as 0.25,0.24,0.26.",
        default=None,
        resume="resolved",
        panel=groups.FOREIGN,
    )
    save_examples: str | Path | None = option(
        "Draw clean and attacked images.", default=None, resume="free", metavar="PNG"
    )
    batch_size: int | None = option(
        "Images on the device at once.", default=None, resume="resolved", between=(1, limits.IMAGES)
    )
