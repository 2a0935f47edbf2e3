"""Searching a space with any strategy and any evaluator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.core.devices import choose_device
from robustnas.core.errors import MeasurementError, UsageError
from robustnas.core.files import jsonable
from robustnas.core.progress import progress
from robustnas.core.records import Outcome, best_first
from robustnas.core.seeds import derive_rng
from robustnas.core.settings import parse_spec
from robustnas.data.dataset import Dataset
from robustnas.data.loading import DEFAULT_DATA, load_data
from robustnas.execution.resources import Resources
from robustnas.jobs.presets import Preset, choose_preset
from robustnas.jobs.score import score_archs
from robustnas.jobs.search_loop import SearchLoop
from robustnas.jobs.search_setup import Context, EvaluatorOptions, guess_space, latency_meter, space_name
from robustnas.models.architectures import skeleton_for
from robustnas.options.base import job
from robustnas.options.search import SearchOptions
from robustnas.proxies.base import PROXIES
from robustnas.runs.folder import open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.strategies.base import STRATEGIES, Problem, Strategy
from robustnas.strategies.domain import Constraints, Domain
from robustnas.strategies.es_crna_me import EsCrnaMe
from robustnas.strategies.pareto import fronts, objectives
from robustnas.tables.loading import load_table


@dataclass(frozen=True)
class Candidate:
    arch: str
    score: float | None
    """None if it failed; `failure` says why."""
    params: int | None
    metrics: dict[str, float]
    failure: str | None = None

    @classmethod
    def of(cls, outcome: Outcome) -> "Candidate":
        return cls(outcome.arch, outcome.score, outcome.params, outcome.metrics, outcome.failure)


@dataclass(frozen=True)
class SearchResult:
    best: Candidate
    evaluations: int
    """Distinct architectures at the highest fidelity, whether scored, bounded or failed."""
    top: list[Candidate]
    pareto: list[Candidate]
    """Those that no other scored candidate beats on robustness, clean accuracy and size together."""
    bounded: int
    failures: int
    low_fidelity: int
    stopped: str
    seconds: float
    """Spent measuring candidates, summed over workers."""
    passes: int
    skeleton: Skeleton
    findings: dict[str, Any]


@job(SearchOptions)
def search(options: SearchOptions) -> SearchResult:
    """The `search` command. docs/search.md describes the options.

    `cells` and `channels` size the final network, to which the limits apply. With an evaluator other
    than `proxy`, a `proxy` warm-starts the `bayes` strategy.
    """
    resources, sizes = Resources(options.device, options.workers, options.ray), choose_preset(options.preset)
    known = load_table(options.table) if options.table else None
    evaluator = (
        options.evaluator or ("table" if options.table else "supernet" if options.supernet else "proxy")
    ).lower()
    method, space = _strategy(options.strategy, sizes), options.space or guess_space(known)
    searched = SPACES.create(space, **({"shared_inputs": True} if _is_es_on_darts(method, space) else {}))
    warm_start = options.proxy if evaluator != "proxy" else None
    if warm_start is not None and not method.takes_prior:
        raise UsageError(
            f"With the {evaluator} evaluator, --proxy warm-starts --strategy bayes only. Leave it out."
        )
    budget = options.budget or _default_budget(evaluator, method, sizes)
    dataset = load_data(DEFAULT_DATA if options.data is None else options.data, image_size=options.image_size)
    at_benchmark_size = known is not None and options.data is None
    skeleton = (
        Skeleton(cells=options.cells, channels=options.channels)
        if at_benchmark_size
        else skeleton_for(None, dataset, options.cells, options.channels)
    )
    given = EvaluatorOptions(
        options.proxy,
        known,
        options.target,
        options.attacks,
        options.suite,
        options.supernet,
        options.recipe,
        options.epochs,
        options.images,
        options.low_images,
        options.search_cells,
        options.search_channels,
    )
    setup = Context(
        searched, space_name(space), skeleton, dataset, sizes, given, options.seed, options.ray is not None
    ).setup(evaluator)
    constraints = Constraints(options.max_params, options.max_macs, options.max_latency_ms, options.skips)
    settings = {
        "space": [space_name(space), searched],
        "strategy": [parse_spec(options.strategy)[0], method],
        "evaluator": {"name": evaluator, **setup.settings},
        "warm_start": warm_start and [warm_start, PROXIES.create(warm_start)],
        "constraints": constraints,
        "skeleton": skeleton,
        "data": dataset.identity(),
    }
    with open_run(options.out, "search", options.identity(settings | {"budget": budget})) as folder:
        here = choose_device(None if options.ray and options.device != "cpu" else options.device)
        domain = Domain(searched, skeleton, constraints, setup.members, latency_meter(folder.path, here))
        domain.check_possible()
        measurer = setup.make(folder.path, here)
        prior = (
            _prior(warm_start, dataset, skeleton, folder.path, options.seed, resources)
            if warm_start
            else None
        )
        problem = Problem(
            domain,
            budget,
            derive_rng(options.seed, "strategy"),
            measurer.evaluations,
            measurer.has_low_fidelity,
            prior,
        )
        with (
            resources.pool(measurer, budget, cheap=measurer.cheap) as pool,
            progress("Searching", budget) as advance,
        ):
            loop = SearchLoop(measurer, pool, Journal(folder.path), advance)
            candidates = loop.run(method, problem, options.top if options.prune else None)
        result = _summary(candidates, list(loop.known.values()), problem, options.top)
        folder.save_result(result)
    return result


def _strategy(spec: str, preset: Preset) -> Strategy:
    method = STRATEGIES.create(spec)
    return STRATEGIES.create(spec, **preset.es_crna_me) if isinstance(method, EsCrnaMe) else method


def _is_es_on_darts(method: Strategy, space: str) -> bool:
    return isinstance(method, EsCrnaMe) and space_name(space) == "darts"


def _default_budget(evaluator: str, method: Strategy, preset: Preset) -> int:
    if evaluator == "proxy":
        return preset.proxy_budget
    if isinstance(method, EsCrnaMe) and not method.surrogate:  # as many generations, each measured whole
        return method.population * (
            1 + max(1, (preset.measured_budget - method.population) // method.per_generation)
        )
    return preset.measured_budget


def _prior(
    proxy: str, dataset: Dataset, skeleton: Skeleton, folder: Path, seed: int, resources: Resources
) -> Callable[[list[str]], list[float]]:
    def scores(archs: list[str]) -> list[float]:
        size: dict[str, Any] = {"cells": skeleton.cells, "channels": skeleton.channels, **vars(resources)}
        rows = score_archs(archs, [proxy], data=dataset, out=folder / "warm-start", seed=seed, **size).rows
        return [-math.inf if (value := row.scores[proxy]) is None else value for row in rows]

    return scores


def _summary(candidates: list[Outcome], measured: list[Outcome], problem: Problem, top: int) -> SearchResult:
    ranking = best_first([outcome for outcome in candidates if outcome.status != "bounded"])
    scored = [outcome for outcome in ranking if outcome.status == "scored"]
    if not scored:
        cause = f"The first failed because {ranking[0].failure}" if ranking else "None fits the limits"
        raise MeasurementError(f"No candidate could be measured. {cause}.")
    spent = len(candidates) == problem.budget
    return SearchResult(
        best=Candidate.of(scored[0]),
        evaluations=len(candidates),
        top=[Candidate.of(outcome) for outcome in ranking[:top]],
        pareto=[Candidate.of(scored[row]) for row in next(fronts(objectives(scored)))],
        bounded=len(candidates) - len(ranking),
        failures=len(ranking) - len(scored),
        low_fidelity=sum(outcome.fidelity == "low" for outcome in measured),
        stopped="the budget is spent"
        if spent
        else "the space is exhausted: no new architecture could be found",
        seconds=sum(outcome.seconds for outcome in measured),
        passes=sum(outcome.passes for outcome in measured),
        skeleton=problem.domain.skeleton,
        findings=jsonable(problem.findings),
    )
