"""The options of `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robustnas.options import groups
from robustnas.options.base import option


class PredictOptions(groups.Seed, groups.Machine):
    """Classify picture files."""

    command, function = "predict", "predict"
    examples = ("runs/photos new/cat.jpg more-photos",)

    model: str | Path = option("A run folder, or a model file.", kw_only=False, argument=True)
    images: Sequence[str | Path] = option(
        "Picture files, or folders of them.", kw_only=False, argument=True, kind=list[str], metavar="IMAGE..."
    )
