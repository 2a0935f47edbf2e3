"""The options of `export`."""

from __future__ import annotations

from pathlib import Path

from robustnas.options.base import Options, option


class ExportOptions(Options):
    """Write a model as ONNX or .pt2, checked against its source."""

    command, function = "export", "export"
    examples = ("runs/photos --out model.onnx",)

    model: str | Path = option("A run folder, or a model file.", kw_only=False, argument=True)
    out: str | Path = option("A file that ends in .onnx or .pt2.", kw_only=False, metavar="FILE")
