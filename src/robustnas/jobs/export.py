"""Writing a model as the file that ships, and measuring that file."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from robustnas.core.errors import RobustNASError, UsageError
from robustnas.core.results import Result
from robustnas.data.record import DataRecord
from robustnas.evaluation.shipped import Quantisation, link_to, quantise
from robustnas.models.exported import Exporter, size_on_disk, staged
from robustnas.models.onnx_files import latency_ms
from robustnas.models.own_data import data_for
from robustnas.models.sources import Model, ModelSource, check_runs, shaped_model
from robustnas.networks.graph import Shape
from robustnas.options.base import job
from robustnas.options.export import ExportOptions

_MEASURED_IMAGES = 1000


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
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@job(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    """Write a model as `.onnx` or `.pt2`, with its normalisation, its class names and a variable batch size.

    Example:
        robustnas.export("runs/photos", "small.onnx", int8=True)
        robustnas.export(my_module, "mine.onnx", image_shape=(3, 64, 64))
    """
    path = _checked_path(options)
    source = ModelSource(options.model, options.weights, options.mean, options.std, classes=options.classes)
    model = shaped_model(source, options.image_shape, torch.device("cpu"))
    assert model.image_shape is not None
    shape, is_onnx, details = model.image_shape, path.suffix.lower() == ".onnx", model.details()
    if is_onnx:  # the file stays small, and tells nothing of the training pictures
        details["data"] = model.record and _public_part(model.record)
        details["source"] = link_to(source.file(), model, path)
    exporter = Exporter(model.module, shape, source.label)
    result = ExportResult(
        path,
        model.classes,
        shape,
        0.0,
        threads=torch.get_num_threads(),
        notes=model.notes,
        warnings=model.warnings,
    )
    with staged(path) as file, tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "float.onnx"
        result = replace(result, max_difference=exporter.write(copy if options.int8 else file, details))
        if options.int8:
            result = _quantised(result, model, copy, file, options)
        elif is_onnx:
            result = replace(result, latency_ms=latency_ms(file, shape))
        else:
            result = _timed_as_onnx(result, exporter, copy)
        return replace(result, size_bytes=size_on_disk(file))


def _public_part(record: DataRecord) -> DataRecord:
    is_named = record.location is not None and not Path(record.location).is_absolute()
    return DataRecord(record.location if is_named else None, legacy=record.legacy, scale=record.scale)


def _checked_path(options: ExportOptions) -> Path:
    path = Path(options.out)
    if path.suffix.lower() not in (".onnx", ".pt2") or path.is_dir():
        raise UsageError(f"Give a file that ends in .onnx or .pt2 as --out, not {path}.")
    if options.int8 and path.suffix.lower() != ".onnx":
        raise UsageError("--int8 writes ONNX. Give a file that ends in .onnx as --out.")
    for name in ("data", "images", "eps"):
        if getattr(options, name) is not None and not options.int8:
            raise UsageError(f"--{name} serves only --int8. Add that, or leave it out.")
    return path


def _quantised(
    result: ExportResult, model: Model, float_file: Path, file: Path, options: ExportOptions
) -> ExportResult:
    if options.data is None and model.record is None:
        raise UsageError(
            "--int8 needs training images, and this model names no data of its own. Give --data."
        )
    dataset = data_for(options.data, model.record, model.image_shape, model.cropped)
    check_runs(model, "The model", dataset.test.subset(slice(2)).tensors()[0])
    trained_radius = model.card.training.get("eps") if model.card else None
    eps = trained_radius if options.eps is None else options.eps
    figures, warnings = quantise(model, float_file, file, dataset, options.images or _MEASURED_IMAGES, eps)
    return replace(
        result, latency_ms=figures.after.latency_ms, int8=figures, warnings=[*result.warnings, *warnings]
    )


def _timed_as_onnx(result: ExportResult, exporter: Exporter, copy: Path) -> ExportResult:
    """A .pt2 file is of use even where ONNX is not installed, or lacks one of its operations."""
    try:
        exporter.write(copy, {})
    except RobustNASError as error:
        return replace(result, notes=[*result.notes, f"Its latency in onnxruntime was not measured. {error}"])
    return replace(result, latency_ms=latency_ms(copy, result.image_shape))
