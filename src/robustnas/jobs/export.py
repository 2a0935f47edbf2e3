"""Delivering a trained model: exporting it, and classifying picture files with it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.core.errors import UsageError
from robustnas.data.dataset import to_floats
from robustnas.data.folders import pictures_under
from robustnas.data.pictures import UnreadablePictureError, decode
from robustnas.execution.resources import Resources
from robustnas.models.exported import read_onnx, write_exported
from robustnas.models.sources import Model, whole_model
from robustnas.networks.graph import Shape
from robustnas.options.base import job
from robustnas.options.export import ExportOptions
from robustnas.options.predict import PredictOptions

_BATCH = 32


@dataclass(frozen=True)
class ExportResult:
    path: Path
    classes: list[str] | None
    image_shape: Shape
    max_difference: float
    """Between the logits of the written file and of the model."""


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None = None
    index: int | None = None
    probability: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class PredictResult:
    predictions: list[Prediction]


def _image_shape(model: Model, name: str | Path) -> Shape:
    if model.image_shape is None:
        raise UsageError(
            f"{name} does not record its image size. Give a run folder, or a file that robustnas exported."
        )
    return model.image_shape


@job(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    """Write MODEL as `.onnx` or `.pt2`, with its normalisation, its class names and a variable batch size."""
    path = Path(options.out)
    if path.suffix.lower() not in (".onnx", ".pt2") or path.is_dir():
        raise UsageError(f"Give a file that ends in .onnx or .pt2 as --out, not {path}.")
    loaded = whole_model(options.model, torch.device("cpu"))
    shape = _image_shape(loaded, options.model)
    details = {"classes": loaded.classes, "image_shape": shape, "cropped": loaded.cropped}
    return ExportResult(path, loaded.classes, shape, write_exported(loaded.module, shape, path, details))


@job(PredictOptions)
def predict(options: PredictOptions) -> PredictResult:
    """Classify picture files, or all the pictures under folders, read as they were for training."""
    paths = [
        str(file)
        for given in options.images
        for file in (pictures_under(Path(given)) if Path(given).is_dir() else [given])
    ]
    predictions: list[Prediction] = []
    with Resources(options.device, options.workers).here() as place:
        classifier: Callable[[Tensor], Tensor]
        if str(options.model).lower().endswith(".onnx"):
            classifier, details = read_onnx(Path(options.model))
            loaded = Model.described(nn.Identity(), details)
        else:
            loaded = whole_model(options.model, place)
            classifier = loaded.module
        shape = _image_shape(loaded, options.model)
        for start in range(0, len(paths), _BATCH):
            predictions += _classified(paths[start : start + _BATCH], classifier, loaded, shape, place)
    if all(prediction.error for prediction in predictions):
        raise UsageError(
            f"No picture could be read. {predictions[0].error if predictions else 'None was found'}."
        )
    return PredictResult(predictions)


@torch.no_grad()
def _classified(
    paths: list[str], classifier: Callable[[Tensor], Tensor], model: Model, shape: Shape, device: torch.device
) -> list[Prediction]:
    pixels, found = {}, {}
    for path in paths:
        try:
            pixels[path] = decode(path, shape, cropped=model.cropped)
        except UnreadablePictureError as error:
            found[path] = Prediction(path, error=str(error))
    if pixels:
        chances = classifier(to_floats(torch.from_numpy(np.stack(list(pixels.values()))).to(device))).softmax(
            dim=1
        )
        for path, row in zip(pixels, chances.cpu(), strict=True):
            index = int(row.argmax())
            found[path] = Prediction(
                path, model.classes[index] if model.classes else str(index), index, float(row[index])
            )
    return [found[path] for path in paths]
