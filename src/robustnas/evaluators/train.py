"""Measures an architecture by training it briefly."""

from dataclasses import replace

import torch

from robustnas.core.records import Outcome, Request
from robustnas.evaluators.base import Evaluator
from robustnas.spaces.base import Skeleton
from robustnas.training.fitting import Fitter
from robustnas.training.ranks import Ranks


class TrainEvaluator(Evaluator):
    """The score is the best epoch's robust validation accuracy. Low fidelity cuts epochs to a quarter."""

    has_low_fidelity = True

    def __init__(self, fitter: Fitter, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        self._fitter = fitter

    def measure(self, request: Request, device: torch.device) -> Outcome:
        fitter, recipe = self._fitter, self._fitter.recipe
        if request.fidelity == "low":
            images = min(recipe.epoch_images or len(fitter.data.train), len(fitter.data.train))
            fitter = replace(
                fitter, recipe=recipe.changed({"epoch_images": max(2, images // 4)}, "the recipe")
            )
        _, history = fitter.fit(request.arch, Ranks(device))
        accuracy = history.epochs[history.best_epoch - 1]["validation"]
        metrics = {name: value for name, value in accuracy.items() if name != "fgsm"}
        return Outcome(request.arch, request.fidelity, history.best_merit, metrics=metrics)
