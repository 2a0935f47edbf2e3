"""The options of `transfer`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options import groups
from robustnas.options.base import option
from robustnas.options.outside import RUNS_CODE

if TYPE_CHECKING:
    from robustnas.attacks.base import Attack
    from robustnas.data.loading import Data
    from robustnas.models.starting import Anything

_EACH = "Give it once for all outside models, or once for each."


class TransferOptions(
    groups.DataSource, groups.ImageCount, groups.NetworkSize, groups.Output, groups.Seed, groups.Machine
):
    """Attack each model, and test the others on the same images."""

    command, function = "transfer", "transfer"
    examples = ("runs/first runs/second --attack mi-linf --images 500",)

    models: Sequence[Anything] = option(
        f"{groups.MODEL_HELP} {RUNS_CODE}",
        kw_only=False,
        argument=True,
        kind=list[str],
        metavar="MODEL MODEL...",
        resume="resolved",
    )
    attack: str | Attack = option(
        "The attack that makes the images.", default="pgd-linf", kw_only=False, resume="resolved"
    )
    data: Data | None = option(default=None, shown_default="the first model's own")  # type: ignore[assignment]
    split: str | None = option(
        "train, validation, test or all.",
        default=None,
        resume="resolved",
        shown_default="test, or all of a new folder that has no splits",
        panel=groups.DATA,
    )
    eps: float | str | None = option(
        "The radius of an l∞ attack, such as 4/255.", default=None, resume="resolved"
    )
    weights: Sequence[str | Path] | None = option(
        "Once for each model that needs it, in order.",
        default=None,
        kind=list[str],
        resume="resolved",
        panel=groups.FOREIGN,
    )
    mean: Sequence[str | Sequence[float] | None] | None = option(
        f"The mean that a model expects taken off. {_EACH}",
        default=None,
        kind=list[str],
        resume="resolved",
        panel=groups.FOREIGN,
    )
    std: Sequence[str | Sequence[float] | None] | None = option(
        f"The deviation to divide by. {_EACH}",
        default=None,
        kind=list[str],
        resume="resolved",
        panel=groups.FOREIGN,
    )
    classes: Sequence[str | Path | Sequence[str] | None] | None = option(
        f"A file with the class of each output, in order. {_EACH}",
        default=None,
        kind=list[str],
        resume="resolved",
        metavar="FILE",
        panel=groups.FOREIGN,
    )
