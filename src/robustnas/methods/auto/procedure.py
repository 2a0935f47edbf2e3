"""Plan, race a few shapes, and go on training the winner."""

from pathlib import Path

import torch

from robustnas.core.errors import UsageError
from robustnas.core.failures import incomplete_warnings
from robustnas.core.progress import log
from robustnas.execution.resources import Resources
from robustnas.methods.auto.plan import Entrant, Plan, remembered
from robustnas.methods.auto.planning import Planner
from robustnas.methods.auto.race import Race
from robustnas.methods.base import Found, Procedure, Task, search_flags
from robustnas.methods.judging import attack_passes
from robustnas.options.groups import Machine, Seed
from robustnas.searching.limits import LatencyMeter
from robustnas.searching.results import Candidate, SearchResult
from robustnas.spaces.base import Skeleton
from robustnas.spaces.residual import ResidualNets
from robustnas.strategies.domain import Constraints, Domain
from robustnas.training.fitting import Fitter
from robustnas.training.recipes import Recipe, load_recipe
from robustnas.training.sizing import epoch_images, with_images

_THREATS_COST = 4
"""Roughly how many one-step batches a batch under --threats costs."""


class Auto(Procedure):
    def __init__(self, task: Task) -> None:
        options = task.options
        if flags := search_flags(options):
            raise UsageError(f"{flags[0]} does not apply to the method auto. Leave it or --method out.")
        if options.minutes is not None and options.epochs is not None:
            raise UsageError("--minutes and --epochs both set the length of the training. Give one.")
        self._task = task
        self._constraints = Constraints(options.max_params, options.max_macs, options.max_latency_ms)
        self._own_length = options.minutes is None and (options.epochs or options.recipe) is not None
        self.recipe = load_recipe(
            options.recipe or "rapid", epochs=options.epochs, eps=options.eps, threats=task.threats
        )

    def settings(self) -> dict[str, object]:
        options = self._task.options
        work = {"preset": options.preset, "budget": options.budget, "own_length": self._own_length}
        return work | vars(self._constraints) | {"recipe": self.recipe}

    def carry_out(self, folder: Path) -> Found:
        task, options, dataset = self._task, self._task.options, self._task.dataset
        skeleton = Skeleton(len(dataset.classes), dataset.image_shape)
        fitter = Fitter.of(dataset, skeleton, self.recipe, options.seed)
        with Resources(options.device, options.workers).here() as device:
            plan = remembered(folder, "plan", Plan, lambda: self._plan(fitter, folder, device))
            for line in plan.lines(len(dataset.train)):
                log.info("%s", line)
            winner, start = plan.entrants[0], None
            ranking, unmeasured, seconds = [Candidate(winner.arch, None, winner.params, {})], 0, 0.0
            choice = f"The {winner.name} shape was trained without a race."
            if len(plan.entrants) > 1:
                race = Race(plan, fitter, folder, device)
                winner, ranking, choice = race.run()
                start, unmeasured = race.weights(winner), race.unmeasured
                seconds = sum(trial.seconds for trial in race.known.values())
                log.info("%s", choice)
        trained = task.train(
            winner.arch,
            out=folder / "train",
            data=dataset,
            recipe=self._final_recipe(winner),
            init=start,
            seconds=plan.training_seconds,
            images=plan.test_images,
            **options.values(Seed, Machine),
        )
        search = _as_search(ranking, skeleton, seconds, unmeasured)
        warnings = plan.warnings + search.warnings
        return Found(trained, search, f"{choice} {plan.sizing}", warnings=warnings, plan=plan)

    def _plan(self, fitter: Fitter, folder: Path, device: torch.device) -> Plan:
        task, options, pictures = self._task, self._task.options, len(self._task.dataset.train)
        latency, work = LatencyMeter(folder, device), task.preset.auto_work
        return Planner(
            fitter,
            Domain(ResidualNets(), fitter.blank_card.skeleton, self._constraints, latency=latency),
            device,
            minutes=options.minutes,
            started=task.started,
            images=self.recipe.epochs * epoch_images(self.recipe, pictures) if self._own_length else None,
            work=work / _THREATS_COST if self.recipe.objective == "multi" else work,
            entrants=options.budget,
            trainings=2 if options.baseline else 1,
            test_images=min(task.test_images or len(task.dataset.test), len(task.dataset.test)),
            may_cut_test=options.images is None,
            attack_passes=attack_passes(task, self.recipe),
        ).plan()

    def _final_recipe(self, winner: Entrant) -> Recipe:
        if self._own_length:
            return self.recipe
        return with_images(self.recipe, winner.images, len(self._task.dataset.train))


def _as_search(ranking: list[Candidate], skeleton: Skeleton, seconds: float, unmeasured: int) -> SearchResult:
    raced = len(ranking) > 1
    return SearchResult(
        best=ranking[0],
        evaluations=len(ranking) if raced else 0,
        top=ranking,
        pareto=ranking[:1],
        bounded=0,
        failures=sum(each.failure is not None for each in ranking),
        low_fidelity=0,
        stopped="the race is over" if raced else "there was no race",
        seconds=seconds,
        passes=0,
        skeleton=skeleton,
        findings={},
        unmeasured=unmeasured,
        warnings=incomplete_warnings(unmeasured),
    )
