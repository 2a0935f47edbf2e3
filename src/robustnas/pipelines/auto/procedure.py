"""Plan, and race a few shapes. The winner's training goes on from its weights."""

from dataclasses import dataclass
from pathlib import Path

import torch

from robustnas.core.notices import warn
from robustnas.core.progress import log
from robustnas.models.spec import ModelSpec
from robustnas.pipelines.auto.plan import Plan
from robustnas.pipelines.auto.planning import Planner
from robustnas.pipelines.auto.race import Race
from robustnas.pipelines.base import Choice, Method, Task
from robustnas.pipelines.final_attacks import attack_passes
from robustnas.runs.journal import cached_in_folder
from robustnas.searching.limits import LatencyMeter
from robustnas.searching.results import Candidate, Ranking
from robustnas.spaces.base import Skeleton
from robustnas.spaces.residual import ResidualNets
from robustnas.strategies.domain import Domain
from robustnas.training.fitting import Trainer
from robustnas.training.sizing import epoch_images, with_images

_THREATS_COST = 4
"""Roughly how many one-step batches a batch under several threats costs."""


@dataclass(frozen=True)
class Auto(Method):
    """The training's length is `minutes` if given, or else `work`, or else the recipe's own."""

    minutes: float | None
    work: float | None
    shapes: int | None
    """How many to race. None leaves that to the plan."""
    may_cut_test: bool
    started: float
    """When the command began, by time.monotonic."""

    def choose(self, task: Task, folder: Path) -> Choice:
        dataset, trainer = task.dataset, Trainer.of(task.dataset, task.recipe, task.seed)
        with task.resources.here() as device:
            plan = cached_in_folder(folder, "plan", Plan, lambda: self._plan(task, trainer, folder, device))
            for line in plan.lines(len(dataset.train)):
                log.info("%s", line)
            warn(*plan.warnings)
            winner, weights = plan.entrants[0], None
            only = Candidate(winner.arch, None, winner.params, {})
            ranking, reason = (
                Ranking(only, 0, [only], 0.0),
                f"The {winner.name} shape was trained without a race.",
            )
            if len(plan.entrants) > 1:
                race = Race(plan, dataset, trainer, folder, device)
                winner, ranking, reason = race.run()
                weights = race.weights(winner)
                log.info("%s", reason)
        recipe = task.recipe
        if self.minutes or self.work:
            recipe = with_images(recipe, winner.images, len(dataset.train))
        spec = ModelSpec.to_train(winner.arch, weights)
        return Choice(spec, recipe, plan.test_images, ranking, f"{reason} {plan.sizing}", plan=plan)

    def _plan(self, task: Task, trainer: Trainer, folder: Path, device: torch.device) -> Plan:
        dataset, recipe, work = task.dataset, task.recipe, self.work or 0.0
        skeleton = Skeleton(len(dataset.classes), dataset.image_shape)
        return Planner(
            trainer,
            Domain(ResidualNets(), skeleton, task.constraints, latency=LatencyMeter(folder, device)),
            device,
            minutes=self.minutes,
            started=self.started,
            images=None if self.minutes or work else recipe.epochs * epoch_images(recipe, len(dataset.train)),
            work=work / _THREATS_COST if recipe.objective == "multi" else work,
            entrants=self.shapes,
            trainings=2 if task.has_baseline else 1,
            test_images=min(task.test_images or len(dataset.test), len(dataset.test)),
            may_cut_test=self.may_cut_test,
            attack_passes=attack_passes(task),
        ).plan(recipe.flip_reason(dataset))
