"""Searching a space with any strategy and any evaluator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.core import limits
from robustnas.core.devices import choose_device
from robustnas.core.errors import MeasurementError, UsageError, check_range
from robustnas.core.files import jsonable
from robustnas.core.progress import progress
from robustnas.core.records import Outcome, best_first
from robustnas.core.seeds import derive_rng
from robustnas.core.settings import parse_spec
from robustnas.data.dataset import Dataset
from robustnas.data.loading import DEFAULT_DATA, Data, load_data
from robustnas.execution.resources import Resources
from robustnas.jobs.presets import Preset, choose_preset
from robustnas.jobs.score import score_archs
from robustnas.jobs.search_loop import SearchLoop
from robustnas.jobs.search_setup import Context, EvaluatorOptions, guess_space, latency_meter, space_name
from robustnas.models.architectures import skeleton_for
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


def search(
    *,
    out: str | Path | None = None,
    space: str | None = None,
    evaluator: str | None = None,
    strategy: str = "random",
    budget: int | None = None,
    proxy: str | None = None,
    table: str | Path | None = None,
    target: str | Sequence[str] | None = None,
    max_params: int | None = None,
    max_macs: int | None = None,
    max_latency_ms: float | None = None,
    skips: int | None = None,
    top: int = 10,
    prune: bool = True,
    preset: str = "quick",
    attacks: str | Sequence[str] | None = None,
    suite: str | None = None,
    supernet: str | Path | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    images: int | None = None,
    low_images: int | None = None,
    search_cells: int | None = None,
    search_channels: int | None = None,
    data: Data | None = None,
    image_size: int | str | None = None,
    cells: int | None = None,
    channels: int | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> SearchResult:
    """The `search` command. docs/search.md describes the options.

    `cells` and `channels` size the final network, to which the limits apply. With an evaluator other
    than `proxy`, a `proxy` warm-starts the `bayes` strategy.
    """
    check_range("The budget", budget, 1, limits.BUDGET)
    check_range("--top", top, 1, limits.BUDGET)
    resources, sizes = Resources(device, workers, ray), choose_preset(preset)
    known = load_table(table) if table else None
    evaluator = (evaluator or ("table" if table else "supernet" if supernet else "proxy")).lower()
    method, space = _strategy(strategy, sizes), space or guess_space(known)
    searched = SPACES.create(space, **({"shared_inputs": True} if _is_es_on_darts(method, space) else {}))
    warm_start = proxy if evaluator != "proxy" else None
    if warm_start is not None and not method.takes_prior:
        raise UsageError(
            f"With the {evaluator} evaluator, --proxy warm-starts --strategy bayes only. Leave it out."
        )
    budget = budget or _default_budget(evaluator, method, sizes)
    dataset = load_data(DEFAULT_DATA if data is None else data, image_size=image_size)
    at_benchmark_size = known is not None and data is None
    skeleton = (
        Skeleton(cells=cells, channels=channels)
        if at_benchmark_size
        else skeleton_for(None, dataset, cells, channels)
    )
    options = EvaluatorOptions(
        proxy,
        known,
        target,
        attacks,
        suite,
        supernet,
        recipe,
        epochs,
        images,
        low_images,
        search_cells,
        search_channels,
    )
    setup = Context(
        searched, space_name(space), skeleton, dataset, sizes, options, seed, ray is not None
    ).setup(evaluator)
    constraints = Constraints(max_params, max_macs, max_latency_ms, skips)
    settings = {
        "space": [space_name(space), searched],
        "strategy": [parse_spec(strategy)[0], method],
        "evaluator": {"name": evaluator, **setup.settings},
        "warm_start": warm_start and [warm_start, PROXIES.create(warm_start)],
        "constraints": constraints,
        "skeleton": skeleton,
        "data": dataset.identity(),
    }
    with open_run(
        out, "search", settings | {"budget": budget, "top": top, "prune": prune, "seed": seed}
    ) as folder:
        here = choose_device(None if ray and device != "cpu" else device)
        domain = Domain(searched, skeleton, constraints, setup.members, latency_meter(folder.path, here))
        domain.check_possible()
        measurer = setup.make(folder.path, here)
        prior = _prior(warm_start, dataset, skeleton, folder.path, seed, resources) if warm_start else None
        problem = Problem(
            domain,
            budget,
            derive_rng(seed, "strategy"),
            measurer.evaluations,
            measurer.has_low_fidelity,
            prior,
        )
        with (
            resources.pool(measurer, budget, cheap=measurer.cheap) as pool,
            progress("Searching", budget) as advance,
        ):
            loop = SearchLoop(measurer, pool, Journal(folder.path), advance)
            candidates = loop.run(method, problem, top if prune else None)
        result = _summary(candidates, list(loop.known.values()), problem, top)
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
