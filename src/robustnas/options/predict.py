"""The options of `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options import groups
from robustnas.options.base import option
from robustnas.options.outside import RUNS_CODE, ModelWithoutData

if TYPE_CHECKING:
    from robustnas.models.starting import Anything


class PredictOptions(ModelWithoutData, groups.Seed, groups.Machine):
    """Classify picture files."""

    command, function = "predict", "predict"
    examples = ("runs/photos new/cat.jpg more-photos",)

    model: Anything = option(
        f"A run folder, a model file, an ONNX file, hf:REPOSITORY or file.py:factory. {RUNS_CODE}",
        kw_only=False,
        argument=True,
    )
    images: Sequence[str | Path] = option(
        "Picture files, or folders of them.", kw_only=False, argument=True, kind=list[str], metavar="IMAGE..."
    )
