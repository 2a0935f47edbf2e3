"""Successive halving (Jamieson and Talwalkar, 2016) among a proxy's favourites."""

import math
from pathlib import Path

from robustnas.core.errors import MeasurementError
from robustnas.core.progress import progress
from robustnas.core.records import Request, best_first
from robustnas.data.dataset import Dataset
from robustnas.evaluators.train import TrainEvaluator
from robustnas.execution.resources import Resources
from robustnas.jobs.presets import sized_recipe
from robustnas.jobs.search import Candidate
from robustnas.jobs.search_loop import SearchLoop
from robustnas.runs.journal import Journal
from robustnas.spaces.base import Skeleton
from robustnas.training.fitting import Fitter
from robustnas.training.recipes import Recipe


def race(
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
    while len(archs) > 1:
        fitter = Fitter.of(dataset, skeleton, sized_recipe(recipe, dataset, work * 2 ** len(rounds)), seed)
        evaluator, number = TrainEvaluator(fitter, skeleton), len(rounds) + 1
        with (
            resources.pool(evaluator, len(archs)) as pool,
            progress(f"Refining, round {number}", len(archs)) as advance,
        ):
            loop = SearchLoop(evaluator, pool, Journal(folder, f"refine-{number}.jsonl"), advance)
            ranking = best_first(loop.measure([Request(arch) for arch in archs]))
        if ranking[0].failure:
            raise MeasurementError(
                f"No candidate could be trained. The first failed because {ranking[0].failure}."
            )
        rounds.append([Candidate.of(outcome) for outcome in ranking])
        archs = [
            outcome.arch for outcome in ranking[: math.ceil(len(ranking) / 2)] if outcome.failure is None
        ]
    return rounds
