"""A short training of each shape, measured on the user's validation images."""

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from robustnas.core.errors import MeasurementError
from robustnas.core.failures import failure_cause, warn_if_incomplete
from robustnas.core.progress import log
from robustnas.core.statistics import from_bits, to_bits
from robustnas.data.dataset import Dataset, Indices
from robustnas.models.spec import ModelSpec
from robustnas.pipelines.auto.plan import Plan, PlannedNetwork
from robustnas.pipelines.train import Job
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, in_turn
from robustnas.searching.results import Candidate, Ranking
from robustnas.training.fitting import Phase, Trainer
from robustnas.training.objectives import objective_of
from robustnas.training.ranks import Ranks
from robustnas.training.validation import Validator, balanced_mean

_STANDARD_ERRORS = 2.0
_TIMED_EPOCHS = 3
_VALIDATION_IMAGES = 1000


@dataclass(frozen=True)
class RaceResult:
    """`clean` and `robust` have a 1 for each validation image that it got right."""

    arch: str
    clean: str = ""
    robust: str = ""
    seconds: float = 0.0
    failure: str | None = None

    def marks(self) -> NDArray[np.float64]:
        """Short trials rank clean accuracy far better than robust accuracy, so the two count alike."""
        return np.add(from_bits(self.clean), from_bits(self.robust), dtype=np.float64) / 2


class Race(JournalledMap[PlannedNetwork, RaceResult]):
    def __init__(
        self, plan: Plan, dataset: Dataset, trainer: Trainer, folder: Path, device: torch.device
    ) -> None:
        super().__init__(Journal(folder, "race.jsonl"), RaceResult, lambda result: result.arch)
        self._plan, self._dataset, self._trainer, self._folder, self._device = (
            plan,
            dataset,
            trainer,
            folder,
            device,
        )
        recipe = trainer.recipe.model_copy(
            update={"selection": "balanced", "validation_images": _VALIDATION_IMAGES}
        )
        threats = objective_of(recipe, dataset.image_shape).threats
        self._validator = Validator(dataset.validation, recipe, threats, trainer.seed)

    def weights(self, entrant: PlannedNetwork) -> Path:
        return self._folder / f"race-{self._plan.entrants.index(entrant) + 1}.safetensors"

    def run(self) -> tuple[PlannedNetwork, Ranking, str]:
        """The winner, every candidate's figures with the winner's first, and the reason."""
        entrants = self._plan.entrants
        trials = self.map(entrants, in_turn(self._try))
        candidates = compared(entrants, trials, self._validator.split.labels)
        winner, reason = winner_of(entrants, candidates, len(self._validator.split))
        ranking = sorted(candidates, key=lambda each: (each.arch != winner.arch, -(each.score or -math.inf)))
        warn_if_incomplete(self.unmeasured)
        return (
            winner,
            Ranking(ranking[0], len(ranking), ranking, sum(each.seconds for each in trials)),
            reason,
        )

    def _try(self, entrant: PlannedNetwork) -> RaceResult:
        started, epochs = time.perf_counter(), _TIMED_EPOCHS if self._plan.race_seconds else 1
        length = {"epochs": epochs, "epoch_images": max(2, entrant.race_images // epochs)}
        phase = Phase(self._trainer.recipe.model_copy(update=length), self._plan.seconds_to_race(entrant))
        trainer = replace(self._trainer.following(phase), data=replace(self._trainer.data, validation=None))
        try:
            job = Job.of(ModelSpec.architecture(entrant.arch), self._dataset, trainer)
            network, history = job.train(Ranks(self._device))
            verdict = self._validator(network, self._device)
        except Exception as error:
            return RaceResult(entrant.arch, failure=failure_cause(error))
        job.save(network, history, self.weights(entrant))
        clean, robust = verdict.survived["clean"], verdict.survived["robust"]
        log.info("Race, %s: balanced robust accuracy %.1f%%", entrant.name, 100 * verdict.score)
        return RaceResult(entrant.arch, to_bits(clean), to_bits(robust), time.perf_counter() - started)

    def key(self, item: PlannedNetwork) -> Hashable:
        return item.arch

    def remaining(self, item: PlannedNetwork, known: RaceResult) -> PlannedNetwork | None:
        if known.failure is None and not self.weights(item).exists():
            return item
        return super().remaining(item, known)


def compared(entrants: list[PlannedNetwork], trials: list[RaceResult], labels: Indices) -> list[Candidate]:
    """Balanced accuracies, and each candidate's paired lead over the first that did not fail."""
    reference = next((trial for trial in trials if trial.failure is None), None)
    candidates = []
    for entrant, trial in zip(entrants, trials, strict=True):
        if reference is None or trial.failure is not None:
            candidates.append(Candidate(entrant.arch, None, entrant.params, {}, trial.failure))
            continue
        lead, error = balanced_mean(trial.marks() - reference.marks(), labels)
        metrics = {
            "clean": balanced_mean(from_bits(trial.clean), labels)[0],
            "robust": balanced_mean(from_bits(trial.robust), labels)[0],
            "lead": lead,
            "lead_error": error,
        }
        candidates.append(
            Candidate(entrant.arch, balanced_mean(trial.marks(), labels)[0], entrant.params, metrics)
        )
    return candidates


def winner_of(
    entrants: list[PlannedNetwork], candidates: list[Candidate], images: int
) -> tuple[PlannedNetwork, str]:
    """The first candidate wins unless another leads it by more than noise would."""
    finished = [(e, c.metrics) for e, c in zip(entrants, candidates, strict=True) if c.failure is None]
    if not finished:
        raise MeasurementError(
            f"No network could be trained. The first failed because {candidates[0].failure}."
        )
    ahead = [pair for pair in finished if pair[1]["lead"] > _STANDARD_ERRORS * pair[1]["lead_error"]]
    usual, raced = finished[0][0], f"{len(entrants)} shapes raced on {images:,} validation images."
    if not ahead:
        return usual, f"{raced} None was clearly better than the {usual.name} one, which went on."
    winner, metrics = max(ahead, key=lambda pair: pair[1]["lead"])
    lead = f"{100 * metrics['lead']:.1f} points (standard error {100 * metrics['lead_error']:.1f})"
    return winner, f"{raced} The {winner.name} one led the {usual.name} one by {lead}, and went on."
