"""The options of `transfer`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robustnas.options import groups
from robustnas.options.base import option

_EACH = "Once for all of those models, or for each."


class TransferOptions(
    groups.DataSource, groups.ImageCount, groups.NetworkSize, groups.Output, groups.Seed, groups.Machine
):
    """Attack each model, and test the others on the same images."""

    command, function = "transfer", "transfer"
    examples = ("runs/first runs/second --attack mi-linf --images 500",)

    models: Sequence[str | Path] = option(
        groups.MODEL_HELP,
        kw_only=False,
        argument=True,
        kind=list[str],
        metavar="MODEL MODEL...",
        resume="resolved",
    )
    attack: str = option(
        "The attack that makes the images.", default="pgd-linf", kw_only=False, resume="resolved"
    )
    weights: Sequence[str | Path] | None = option(
        "Once for each model that needs it, in order.",
        default=None,
        kind=list[str],
        resume="resolved",
        panel=groups.FOREIGN,
    )
    mean: Sequence[str | Sequence[float] | None] | None = option(
        _EACH, default=None, kind=list[str], resume="resolved", panel=groups.FOREIGN
    )
    std: Sequence[str | Sequence[float] | None] | None = option(
        _EACH, default=None, kind=list[str], resume="resolved", panel=groups.FOREIGN
    )
