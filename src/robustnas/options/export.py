"""The options of `export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.core import limits
from robustnas.options.base import option
from robustnas.options.outside import RUNS_CODE, ModelWithoutData

if TYPE_CHECKING:
    from robustnas.data.loading import Data
    from robustnas.models.starting import Anything

_INT8 = "Quantisation"


class ExportOptions(ModelWithoutData):
    """Write a model as ONNX or .pt2, checked against its source, and give its size and latency."""

    command, function = "export", "export"
    examples = (
        "runs/photos --out model.onnx",
        "runs/photos --out small.onnx --int8",
        "net.py:make --weights net.pt --image-shape 3x32x32 --out net.onnx",
    )

    model: Anything = option(
        f"A run folder, a model file, hf:REPOSITORY or file.py:factory. In Python, also a module or a "
        f"result. {RUNS_CODE}",
        kw_only=False,
        argument=True,
    )
    out: str | Path = option("A file that ends in .onnx or .pt2.", kw_only=False, metavar="FILE")
    int8: bool = option(
        "Quantise an ONNX file with training images, and compare it with the float one.",
        default=False,
        panel=_INT8,
    )
    data: Data | None = option(
        "The data to quantise with and to measure on.",
        default=None,
        shown_default="the model's own",
        panel=_INT8,
    )
    images: int | None = option(
        "Measure on the first N test images.",
        default=None,
        between=(1, limits.IMAGES),
        shown_default="1,000",
        panel=_INT8,
    )
    eps: float | str | None = option(
        "The l∞ radius of the attack, such as 4/255.",
        default=None,
        shown_default="that of training",
        panel=_INT8,
    )
