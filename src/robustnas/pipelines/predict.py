"""Classifying image files with a trained model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robustnas.core.errors import MeasurementError, UsageError
from robustnas.core.isolation import evaluating, seeded
from robustnas.core.results import Result
from robustnas.data.dataset import Pixels, to_floats
from robustnas.data.folders import images_under
from robustnas.data.images import UnreadableImageError
from robustnas.data.loading import decode_for_model
from robustnas.models.model import Model
from robustnas.networks.logits import Adapter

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


def classify_files(model: Model, given: Sequence[Path], seed: int, device: torch.device) -> PredictResult:
    """`given` holds image files, and folders of them."""
    paths = [str(file) for path in given for file in (images_under(path) if path.is_dir() else [path])]
    assert model.image_shape is not None
    decoded = zip(
        paths, decode_for_model(paths, model.image_shape, model.resizing, model.record), strict=True
    )
    predictions: list[Prediction] = []
    with evaluating(model.module), seeded(seed, device):
        while batch := list(itertools.islice(decoded, _BATCH)):
            predictions += _classified(batch, model, device)
    if all(prediction.error for prediction in predictions):
        raise UsageError(
            f"No image could be read. {predictions[0].error if predictions else 'None was found'}."
        )
    return PredictResult(predictions)


@torch.no_grad()
def _classified(
    batch: list[tuple[str, Pixels | UnreadableImageError]], model: Model, device: torch.device
) -> list[Prediction]:
    pixels = {path: each for path, each in batch if not isinstance(each, UnreadableImageError)}
    found = {path: Prediction(path, error=str(each)) for path, each in batch if path not in pixels}
    if pixels:
        images = to_floats(torch.from_numpy(np.stack(list(pixels.values()))).to(device))
        logits = Adapter(model.module)(images)
        if not logits.isfinite().all():
            raise MeasurementError("The model's logits are not finite. Check its weights.")
        ends_in_softmax = bool((logits >= 0).all()) and torch.allclose(
            logits.sum(dim=1), logits.new_ones(()), atol=1e-3
        )
        for path, row in zip(
            pixels, (logits if ends_in_softmax else logits.softmax(dim=1)).cpu(), strict=True
        ):
            index = int(row.argmax())
            label = model.classes[index] if model.classes else str(index)
            found[path] = Prediction(path, label, index, float(row[index]))
    return [found[path] for path, _ in batch]
