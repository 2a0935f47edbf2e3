"""Writing a model as the file that ships, and measuring that file."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from robustnas.attacks.base import Attack
from robustnas.core.errors import RobustNASError
from robustnas.core.notices import note
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.data.provenance import DataRecord
from robustnas.models.exported import Exporter, size_on_disk, staged
from robustnas.models.model import Model
from robustnas.models.onnx_files import latency_ms
from robustnas.models.spec import ModelSpec
from robustnas.networks.graph import Shape
from robustnas.pipelines.onnx import Quantisation, link_to, quantise


@dataclass(frozen=True)
class ExportResult(Result):
    path: Path
    classes: list[str] | None
    image_shape: Shape
    max_difference: float
    """Between the logits of the model and of the written file, before any quantisation."""
    size_bytes: int = 0
    latency_ms: float | None = None
    """For one image in onnxruntime, on `threads` of the CPU. A .pt2 file is converted to be timed."""
    threads: int = 1
    int8: Quantisation | None = None


@dataclass(frozen=True)
class Int8:
    """The data to quantise with, and how to measure what that costs."""

    dataset: Dataset
    images: int
    attack: Attack


def export_model(spec: ModelSpec, model: Model, path: Path, int8: Int8 | None) -> ExportResult:
    assert model.image_shape is not None
    shape, is_onnx, details = model.image_shape, path.suffix.lower() == ".onnx", model.details()
    if is_onnx:  # the file stays small, and tells nothing of the training images
        details["data"] = model.record and _public_part(model.record)
        details["source"] = link_to(spec.file, model, path)
    exporter = Exporter(model.module, shape, spec.name)
    with staged(path) as file, tempfile.TemporaryDirectory() as scratch:
        copy, figures = Path(scratch) / "float.onnx", None
        difference = exporter.write(copy if int8 else file, details)
        if int8:
            figures = quantise(model, copy, file, int8.dataset, int8.images, int8.attack)
            latency: float | None = figures.after.latency_ms
        else:
            latency = latency_ms(file, shape) if is_onnx else _latency_as_onnx(exporter, copy, shape)
        size = size_on_disk(file)
    return ExportResult(
        path, model.classes, shape, difference, size, latency, torch.get_num_threads(), figures
    )


def _public_part(record: DataRecord) -> DataRecord:
    is_named = record.location is not None and not Path(record.location).is_absolute()
    return DataRecord(record.location if is_named else None, reader=record.reader, scale=record.scale)


def _latency_as_onnx(exporter: Exporter, copy: Path, shape: Shape) -> float | None:
    """A .pt2 file is of use even where ONNX is not installed, or lacks one of its operations."""
    try:
        exporter.write(copy, {})
    except RobustNASError as error:
        note(f"Its latency in onnxruntime was not measured. {error}")
        return None
    return latency_ms(copy, shape)
