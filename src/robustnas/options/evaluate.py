"""The options of `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.core import limits
from robustnas.options import groups
from robustnas.options.base import option
from robustnas.options.outside import RUNS_CODE, OutsideModel

if TYPE_CHECKING:
    from robustnas.data.loading import Data
    from robustnas.models.starting import Anything


class EvaluateOptions(
    groups.AttackSuite,
    groups.Radius,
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
        "runs/photos --suite whitebox",
        "model.onnx --attacks clean,square,pgd-linf",
        "net.py:make --weights net.pt --data cifar10 --attacks clean,pgd-linf:eps=4/255",
    )

    model: Anything = option(
        "A run folder, a .safetensors, .pt2 or .onnx file, hf:REPOSITORY, file.py:factory, or an ARCH with "
        f"--weights. {RUNS_CODE}",
        kw_only=False,
        argument=True,
        resume="resolved",
    )
    attacks: str | Sequence[str] | None = option(
        groups.ATTACKS_HELP, default=None, kw_only=False, resume="resolved"
    )
    data: Data | None = option(default=None, shown_default="the model's own")  # type: ignore[assignment]
    split: str | None = option(
        "train, validation, test or all.",
        default=None,
        resume="resolved",
        shown_default="test, or all of a new folder that has no splits",
        panel=groups.DATA,
    )
    eps: float | str | None = option(
        "The radius of each l∞ attack that states none, such as 4/255.", default=None, shown_default="8/255"
    )
    source: Anything | None = option(
        "For an ONNX file: the model on which attacks that need gradients are made.",
        default=None,
        resume="resolved",
        metavar="MODEL",
        shown_default="the run that it was exported from",
    )
    save_examples: str | Path | None = option(
        "Draw clean and attacked images.", default=None, resume="free", metavar="PNG"
    )
    batch_size: int | None = option(
        "Images on the device at once.", default=None, resume="resolved", between=(1, limits.IMAGES)
    )
