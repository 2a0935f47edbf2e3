"""Short trials of the candidates, scored on images that they did not train on."""

import copy
import functools
import math
import time
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from robustnas.core.failures import failure_cause, warn_if_incomplete
from robustnas.core.progress import log
from robustnas.core.seeds import derive_rng
from robustnas.core.statistics import to_bits
from robustnas.data.dataset import Dataset, Indices, Split
from robustnas.data.stores import Joined
from robustnas.models.spec import ModelSpec
from robustnas.pipelines.auto.plan import Plan, PlannedNetwork
from robustnas.pipelines.auto.ranking import (
    NamedCandidate,
    RaceResult,
    compared,
    is_promising,
    traits,
    winner_of,
)
from robustnas.pipelines.train import Job
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, in_turn
from robustnas.searching.results import Ranking
from robustnas.spaces.base import Skeleton
from robustnas.training.fitting import Phase, Trainer
from robustnas.training.objectives import objective_of
from robustnas.training.ranks import Ranks
from robustnas.training.resolution import at_working_resolution
from robustnas.training.validation import Validator

SCORED_IMAGES = 1000
_FEWEST_GROUPS = 3
_LEAST_LEAD = 0.03
"""A miniature differs from the final training by more than its sampling error, so small leads mislead."""


def divided(train: Split, groups: Indices, share: float, seed: int) -> tuple[Split, Split]:
    """About `share` of each class's groups, and the rest. A class with few groups gives up to half."""
    rng, chosen = derive_rng(seed, "trial images"), []
    for label in np.unique(train.labels):
        own = rng.permutation(np.unique(groups[train.labels == label]))
        chosen.append(own[: max(round(share * len(own)), min(_FEWEST_GROUPS, math.ceil(len(own) / 2)))])
    inside = np.isin(groups, np.concatenate(chosen))
    return train.subset(np.flatnonzero(inside)), train.subset(np.flatnonzero(~inside))


class Race(JournalledMap[PlannedNetwork, RaceResult]):
    def __init__(
        self, plan: Plan, dataset: Dataset, trainer: Trainer, folder: Path, device: torch.device
    ) -> None:
        super().__init__(Journal(folder, "race.jsonl"), RaceResult, traits)
        self._plan, self._dataset, self._folder, self._device = plan, dataset, folder, device
        train, scored = dataset.train, dataset.validation
        if plan.miniature:
            train, rest = divided(train, _groups(dataset), plan.miniature.share, trainer.seed)
            scored = Split.of(Joined([scored, rest]), np.concatenate([scored.labels, rest.labels]))
        self._trainer = replace(trainer, data=replace(trainer.data, train=train, validation=None))
        scoring = trainer.recipe.model_copy(
            update={"selection": "balanced", "validation_images": SCORED_IMAGES}
        )
        threats = objective_of(scoring, dataset.image_shape).threats
        self._validator = functools.partial(Validator, recipe=scoring, threats=threats, seed=trainer.seed)
        self._scored = self._validator(scored).split

    def weights(self, candidate: PlannedNetwork) -> Path | None:
        """Those of its trial, if its final training starts from them."""
        number = self._plan.entrants.index(candidate) + 1
        return None if self._plan.miniature else self._folder / f"race-{number}.safetensors"

    def run(self) -> tuple[PlannedNetwork, Ranking, str]:
        """The winner, every candidate's figures with the winner's first, and the reason."""
        tried: list[PlannedNetwork] = []
        for each in self._plan.trials:
            if is_promising(each, self._compared(tried)):
                tried.append(each)
        candidates, results = self._compared(tried), self.map(tried, in_turn(self._try))
        best, reason = winner_of(candidates, _LEAST_LEAD if self._plan.miniature else 0.0)
        candidates.sort(key=lambda each: (each is not best, -each.metrics.get("lead", -math.inf)))
        warn_if_incomplete(self.unmeasured)
        return (
            next(each for each in self._plan.entrants if each.name == best.name),
            Ranking(best, len(results), [*candidates], sum(each.seconds for each in results)),
            f"In {len(results)} short trials, scored on {len(self._scored):,} images, {reason}.",
        )

    def _compared(self, tried: list[PlannedNetwork]) -> list[NamedCandidate]:
        return compared(tried, self.map(tried, in_turn(self._try)), self._scored.labels)

    def _try(self, candidate: PlannedNetwork) -> RaceResult:
        started = time.perf_counter()
        try:
            network, shrink = at_working_resolution(self._trained(candidate), self._trainer.recipe)
            survived = self._validator(shrink(self._scored))(network, self._device).survived
        except Exception as error:
            return RaceResult(candidate.arch, failure=failure_cause(error), settings=candidate.settings)
        clean, robust = survived["clean"], survived["robust"]
        log.info(
            "Trial of %s: clean %.1f%%, robust %.1f%%",
            candidate.name,
            100 * clean.mean(),
            100 * robust.mean(),
        )
        seconds = time.perf_counter() - started
        return RaceResult(candidate.arch, to_bits(clean), to_bits(robust), seconds, None, candidate.settings)

    def _trained(self, candidate: PlannedNetwork) -> nn.Module:
        if (path := self.weights(candidate)) is None:
            network = copy.deepcopy(self._shared_start)
            self._training(candidate, candidate.race_images, warmup=0.02, eps_ramp=0.0).fit(
                network, Ranks(self._device)
            )
            return network
        job = Job.of(
            ModelSpec.architecture(candidate.arch),
            self._dataset,
            self._training(candidate, candidate.race_images),
        )
        network, history = job.train(Ranks(self._device))
        job.save(network, history, path)
        return network

    @functools.cached_property
    def _shared_start(self) -> nn.Module:
        """The rate and the radius rise here, once for all trials. A resume repeats it exactly."""
        miniature = self._plan.miniature
        assert miniature is not None
        rising = {"warmup": 0.2, "eps_ramp": 1.0, "final_lr": self._trainer.recipe.lr}
        trainer = self._training(self._plan.entrants[0], miniature.shared_images, **rising)
        network = trainer.network(
            miniature.arch, Skeleton(len(self._dataset.classes), self._dataset.image_shape)
        )
        trainer.fit(network, Ranks(self._device))
        return network

    def _training(self, candidate: PlannedNetwork, images: int, **changes: float) -> Trainer:
        length = {"epochs": 1, "epoch_images": max(2, images)}
        recipe = candidate.recipe(self._trainer.recipe).model_copy(update=changes | length)
        return self._trainer.following(Phase(recipe))

    def key(self, item: PlannedNetwork) -> Hashable:
        return traits(item)

    def remaining(self, item: PlannedNetwork, known: RaceResult) -> PlannedNetwork | None:
        path = self.weights(item)
        if known.failure is None and path and not path.exists():
            return item
        return super().remaining(item, known)


def _groups(dataset: Dataset) -> Indices:
    inventory, train = dataset.inventory, dataset.train
    return inventory.groups[inventory.rows_of(train)] if inventory else np.arange(len(train))
