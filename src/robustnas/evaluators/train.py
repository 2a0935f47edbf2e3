"""Measures an architecture by training it briefly."""

from pathlib import Path

import torch
from pydantic import SkipValidation

from robustnas.core.records import Outcome, Request
from robustnas.evaluators.base import EVALUATORS, Context, Images, ResizingEvaluator, Setup
from robustnas.evaluators.measurer import Measurer
from robustnas.presets import sized_recipe
from robustnas.spaces.base import Skeleton
from robustnas.training.fitting import Phase, Trainer
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import Recipe


class TrainMeasurer(Measurer):
    """The score is the best epoch's robust validation accuracy. Low fidelity cuts epochs to a quarter."""

    has_low_fidelity = True

    def __init__(self, trainer: Trainer, trained_at: Skeleton, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        self._trainer, self._trained_at = trainer, trained_at

    def measure(self, request: Request, device: torch.device) -> Outcome:
        trainer, recipe = self._trainer, self._trainer.recipe
        if request.fidelity == "low":
            images = min(recipe.epoch_images or len(trainer.data.train), len(trainer.data.train))
            trainer = trainer.following(
                Phase(recipe.changed({"epoch_images": max(2, images // 4)}, "the recipe"))
            )
        history = trainer.fit(trainer.network(request.arch, self._trained_at), Ranks(device))
        accuracy = history.epochs[history.best_epoch - 1]["validation"]
        metrics = {name: value for name, value in accuracy.items() if name != "fgsm"}
        return Outcome(request.arch, request.fidelity, history.best_score, metrics=metrics)


@EVALUATORS.register("train")
class TrainEvaluator(ResizingEvaluator):
    """Trains each network briefly, and attacks it on validation images."""

    recipe: SkipValidation[str | Path | Recipe | None] = None
    epochs: int | None = None
    images: Images | None = None

    def setup(self, context: Context) -> Setup:
        size, preset = self.resized(context.trial_skeleton), context.preset
        work = None if self.recipe else preset.trial_work
        recipe = sized_recipe(self.recipe or "fast:shift=0", context.dataset, work, self.epochs)
        recipe = recipe.changed({"validation_images": self.images or preset.fidelity_images[1]}, "the recipe")
        trainer = Trainer.of(context.dataset, recipe, context.seed)
        measurer = TrainMeasurer(trainer.portable() if context.portable else trainer, size, context.skeleton)
        return Setup({"recipe": recipe, "trained_at": size}, lambda folder, device: measurer)
