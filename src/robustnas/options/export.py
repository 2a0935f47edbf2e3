"""The options of `export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options.base import option
from robustnas.options.outside import RUNS_CODE, ModelWithoutData

if TYPE_CHECKING:
    from robustnas.models.starting import Anything


class ExportOptions(ModelWithoutData):
    """Write a model as ONNX or .pt2, checked against its source, and give its size and latency."""

    command, function = "export", "export"
    examples = (
        "runs/photos --out model.onnx",
        "net.py:make --weights net.pt --image-shape 3x32x32 --out net.onnx",
    )

    model: Anything = option(
        f"A run folder, a model file, hf:REPOSITORY or file.py:factory. In Python, also a module or a "
        f"result. {RUNS_CODE}",
        kw_only=False,
        argument=True,
    )
    out: str | Path = option("A file that ends in .onnx or .pt2.", kw_only=False, metavar="FILE")
