"""Measures a path of a trained supernet under attack."""

from collections.abc import Mapping

import torch
from torch import Tensor

from robustnas.attacks.base import Attack
from robustnas.attacks.evaluation import accuracies_on, default_batch_size
from robustnas.core.records import Outcome, Request
from robustnas.data.dataset import Dataset
from robustnas.evaluators.base import Evaluator
from robustnas.networks.frozen import Classifier, frozen
from robustnas.spaces.base import Skeleton
from robustnas.spaces.supernet import Supernet

_CALIBRATION_IMAGES, _CALIBRATION_BATCHES = 256, 4


class PassCounter:
    """Counts the images that go forward and backward through a model."""

    def __init__(self, model: Classifier) -> None:
        self.passes = 0
        self._model = model

    def __call__(self, images: Tensor) -> Tensor:
        logits = self._model(images)
        self._count(logits)
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, rows: Tensor) -> None:
        self.passes += len(rows)


class SupernetEvaluator(Evaluator):
    """BN is recalibrated on fixed training images, and accuracy is measured on validation images.

    Every candidate meets the same images and the same random starts, so differences are its own.
    """

    has_low_fidelity = True

    def __init__(
        self,
        supernet: Supernet,
        dataset: Dataset,
        attacks: Mapping[str, Attack],
        images: tuple[int, int],
        skeleton: Skeleton,
        seed: int,
    ) -> None:
        """`images` counts those of the low and the full fidelity. `skeleton` is the final network's."""
        self.skeleton, self.evaluations = skeleton, tuple(attacks)
        self._supernet, self._attacks, self._seed = supernet, dict(attacks), seed
        self._calibration = dataset.train.sample(_CALIBRATION_IMAGES, seed).in_memory()
        self._validation = dataset.validation.sample(images[1], seed).in_memory()
        self._low_images = images[0]

    def measure(self, request: Request, device: torch.device) -> Outcome:
        split = self._validation.subset(slice(self._low_images if request.fidelity == "low" else None))
        size = default_batch_size(split.image_shape)
        calibration = self._calibration.tensors(device)[0]
        parts = calibration.tensor_split(min(_CALIBRATION_BATCHES, -(-len(calibration) // 16)))
        network = self._supernet.to(device).extract(request.arch, parts)
        with frozen(network, calibration) as model:
            counter = PassCounter(model)
            attacks = {name: self._attacks[name] for name in self.wanted(request)}
            metrics = accuracies_on(counter, split.batches(size, device), attacks, self._seed)
        score, passes = self.combined(request, metrics), counter.passes + len(calibration)
        return Outcome(request.arch, request.fidelity, score, metrics=metrics, passes=passes)
