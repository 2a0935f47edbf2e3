"""Classifying picture files with a trained model."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from robustnas.core.errors import MeasurementError, UsageError
from robustnas.core.isolation import call_for_logits, evaluating, placement, seeded
from robustnas.core.results import Result
from robustnas.data.dataset import to_floats
from robustnas.data.folders import pictures_under
from robustnas.data.pictures import UnreadablePictureError, decode
from robustnas.execution.resources import Resources
from robustnas.models.sources import Model, ModelSource, shaped_model
from robustnas.options.base import job
from robustnas.options.predict import PredictOptions

_BATCH = 32


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None = None
    index: int | None = None
    probability: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class PredictResult(Result):
    predictions: list[Prediction]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@job(PredictOptions)
def predict(options: PredictOptions) -> PredictResult:
    """Classify picture files, or all the pictures under folders, read as they were for training.

    Example:
        for each in robustnas.predict("runs/photos", ["new/cat.jpg", "more-photos"]).predictions:
            print(each.path, each.label, each.probability)
    """
    given = [options.images] if isinstance(options.images, str | Path) else options.images
    paths = [
        str(file)
        for name in given
        for file in (pictures_under(Path(name)) if Path(name).is_dir() else [name])
    ]
    source = ModelSource(
        options.model, options.weights, options.mean, options.std, classes=options.classes, takes_onnx=True
    )
    predictions: list[Prediction] = []
    with Resources(options.device, options.workers).here() as device:
        model = shaped_model(source, options.image_shape, device)
        with evaluating(model.module), seeded(options.seed, device):
            for start in range(0, len(paths), _BATCH):
                predictions += _classified(paths[start : start + _BATCH], model, device)
    if all(prediction.error for prediction in predictions):
        raise UsageError(
            f"No picture could be read. {predictions[0].error if predictions else 'None was found'}."
        )
    return PredictResult(predictions, model.notes, model.warnings)


@torch.no_grad()
def _classified(paths: list[str], model: Model, device: torch.device) -> list[Prediction]:
    assert model.image_shape is not None
    scale = model.record.scale if model.record else None
    pixels, found = {}, {}
    for path in paths:
        try:
            pixels[path] = decode(path, model.image_shape, cropped=model.cropped, scale=scale)
        except UnreadablePictureError as error:
            found[path] = Prediction(path, error=str(error))
    if pixels:
        images = to_floats(torch.from_numpy(np.stack(list(pixels.values()))).to(device))
        logits = call_for_logits(model.module, images, placement(model.module, images)[1])
        if not logits.isfinite().all():
            raise MeasurementError("The model's logits are not finite. Check its weights.")
        for path, row in zip(pixels, logits.softmax(dim=1).cpu(), strict=True):
            index = int(row.argmax())
            label = model.classes[index] if model.classes else str(index)
            found[path] = Prediction(path, label, index, float(row[index]))
    return [found[path] for path in paths]
