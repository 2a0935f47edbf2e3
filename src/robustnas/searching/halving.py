"""Successive halving (Jamieson and Talwalkar, 2016) among a proxy's best candidates."""

import math
from pathlib import Path

from robustnas.core.errors import MeasurementError
from robustnas.core.failures import warn_if_incomplete
from robustnas.core.progress import progress
from robustnas.core.records import Request, best_first
from robustnas.data.dataset import Dataset
from robustnas.evaluators.train import TrainMeasurer
from robustnas.execution.resources import Resources
from robustnas.presets import sized_recipe
from robustnas.runs.journal import Journal
from robustnas.searching.loop import SearchLoop
from robustnas.searching.results import Candidate
from robustnas.spaces.base import Skeleton
from robustnas.training.fitting import Trainer
from robustnas.training.recipes import Recipe


def successive_halving(
    archs: list[str],
    dataset: Dataset,
    skeleton: Skeleton,
    recipe: Recipe,
    work: int,
    folder: Path,
    seed: int,
    resources: Resources,
) -> list[list[Candidate]]:
    """Each round's ranking by robust validation accuracy. The better half goes on, with twice the training.

    A round trains from scratch, so that each one completes its learning-rate schedule.
    """
    rounds: list[list[Candidate]] = []
    unmeasured = 0
    while len(archs) > 1:
        trainer = Trainer.of(dataset, sized_recipe(recipe, dataset, work * 2 ** len(rounds)), seed)
        measurer, number = TrainMeasurer(trainer, skeleton, skeleton), len(rounds) + 1
        with (
            resources.pool(measurer, len(archs)) as pool,
            progress(f"Refining, round {number}", len(archs)) as advance,
        ):
            stage = f"refine-{number}"
            loop = SearchLoop(measurer, pool, Journal(folder, f"{stage}.jsonl"), advance, stage)
            ranking = best_first(loop.measure([Request(arch) for arch in archs]))
        unmeasured += loop.outcomes.unmeasured
        if ranking[0].failure:
            raise MeasurementError(
                f"No candidate could be trained. The first failed because {ranking[0].failure}."
            )
        rounds.append([Candidate.of(outcome) for outcome in ranking])
        archs = [
            outcome.arch for outcome in ranking[: math.ceil(len(ranking) / 2)] if outcome.failure is None
        ]
    warn_if_incomplete(unmeasured)
    return rounds
