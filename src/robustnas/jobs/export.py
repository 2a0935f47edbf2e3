"""Writing a model as the file that ships, and measuring that file."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch

from robustnas.core.errors import RobustNASError, UsageError
from robustnas.core.results import Result
from robustnas.models.exported import Exporter, size_on_disk, staged
from robustnas.models.onnx_files import latency_ms
from robustnas.models.sources import ModelSource, shaped_model
from robustnas.networks.graph import Shape
from robustnas.options.base import job
from robustnas.options.export import ExportOptions


@dataclass(frozen=True)
class ExportResult(Result):
    path: Path
    classes: list[str] | None
    image_shape: Shape
    max_difference: float
    """Between the logits of the written file and of the model."""
    size_bytes: int = 0
    latency_ms: float | None = None
    """For one image in onnxruntime, on `threads` of the CPU. A .pt2 file is converted to be timed."""
    threads: int = 1
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@job(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    """Write a model as `.onnx` or `.pt2`, with its normalisation, its class names and a variable batch size.

    Example:
        robustnas.export("runs/photos", "model.onnx")
        robustnas.export(my_module, "mine.onnx", image_shape=(3, 64, 64))
    """
    path = Path(options.out)
    if path.suffix.lower() not in (".onnx", ".pt2") or path.is_dir():
        raise UsageError(f"Give a file that ends in .onnx or .pt2 as --out, not {path}.")
    source = ModelSource(options.model, options.weights, options.mean, options.std, classes=options.classes)
    model = shaped_model(source, options.image_shape, torch.device("cpu"))
    assert model.image_shape is not None
    shape, notes = model.image_shape, list(model.notes)
    exporter = Exporter(model.module, shape, source.label)
    with staged(path) as file:
        difference = exporter.write(file, model.details())
        size = size_on_disk(file)
        latency = (
            latency_ms(file, shape) if file.suffix.lower() == ".onnx" else _converted(exporter, shape, notes)
        )
    return ExportResult(
        path, model.classes, shape, difference, size, latency, torch.get_num_threads(), notes, model.warnings
    )


def _converted(exporter: Exporter, shape: Shape, notes: list[str]) -> float | None:
    """The latency of a scratch ONNX copy. A .pt2 file is of use without it."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            exporter.write(copy := Path(scratch) / "copy.onnx", {})
        except RobustNASError as error:
            notes.append(f"Its latency in onnxruntime was not measured. {error}")
            return None
        return latency_ms(copy, shape)
