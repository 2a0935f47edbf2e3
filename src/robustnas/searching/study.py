"""Carries a search out in its run folder."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from robustnas.core.device_faults import report_device_fault
from robustnas.core.devices import choose_device
from robustnas.core.failures import incomplete_warnings
from robustnas.core.files import jsonable
from robustnas.core.progress import log, progress
from robustnas.core.registry import Spec
from robustnas.core.seeds import derive_rng
from robustnas.evaluators.base import Context
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.networks.device_check import device_warning
from robustnas.proxies.base import PROXIES
from robustnas.runs.folder import RunFolder, open_run
from robustnas.runs.journal import Journal
from robustnas.searching.limits import LatencyMeter
from robustnas.searching.loop import SearchLoop
from robustnas.searching.plan import SearchPlan
from robustnas.searching.results import SearchResult, summarise
from robustnas.searching.scores import score_rows, scoring_settings
from robustnas.strategies.base import Problem
from robustnas.strategies.domain import Domain


def carry_out(
    plan: SearchPlan, folder: RunFolder, resources: Resources, top: int, *, prune: bool
) -> SearchResult:
    context = plan.context
    # With Ray, a named GPU is the cluster's, and this machine may have none.
    device = choose_device(None if resources.ray and resources.device != "cpu" else resources.device)
    report_device_fault(device_warning(device))
    meter = LatencyMeter(folder.path, device)
    domain = Domain(context.space, context.skeleton, plan.constraints, plan.setup.members, meter)
    domain.check_possible()
    measurer = plan.setup.make(folder.path, device)
    prior = None if plan.warm_start is None else _prior(plan.warm_start, context, folder.path, resources)
    rng = derive_rng(context.seed, "strategy")
    problem = Problem(domain, plan.budget, rng, measurer.evaluations, measurer.has_low_fidelity, prior)
    stays_here = measurer.runs_here and resources.workers is None
    with (
        resources.pool(measurer, plan.budget, cheap=measurer.cheap or stays_here, wide=stays_here) as pool,
        progress("Searching", plan.budget) as advance,
    ):
        loop = SearchLoop(measurer, pool, Journal(folder.path, source=measurer.source), advance)
        candidates = loop.run(plan.strategy, problem, top if prune else None)
    result = summarise(candidates, loop.measured, problem, top)
    if (limit := plan.constraints.max_latency_ms) is not None:
        timing = meter.timing(result.best.arch, context.skeleton)
        result = replace(result, latency=replace(timing, limit_ms=limit))
    return replace(
        result,
        evaluator=jsonable(folder.settings["evaluator"]),
        warm_start=None if plan.warm_start is None else PROXIES.spec(plan.warm_start),
        unmeasured=loop.outcomes.unmeasured,
        warnings=plan.warnings + incomplete_warnings(loop.outcomes.unmeasured),
    )


def _prior(
    proxy: Spec, context: Context, folder: Path, resources: Resources
) -> Callable[[list[str]], list[float]]:
    """The proxy's scores, which are kept in a stage of their own."""
    proxies, dataset = PROXIES.several([proxy]), context.dataset
    skeleton = replace(context.skeleton, classes=len(dataset.classes), image_shape=dataset.image_shape)
    (name,) = proxies

    def scores(archs: list[str]) -> list[float]:
        log.info("Starting warm, from the proxy %s on %d networks", name, len(archs))
        settings = scoring_settings(proxies, dataset, skeleton, context.seed) | {"archs": archs}
        with open_run(folder / "warm-start", "score", settings) as stage:
            scorer = ArchScorer(proxies, dataset.train, skeleton, context.seed)
            rows = score_rows(archs, scorer, skeleton, stage, resources)
        return [-math.inf if (value := row.scores[name]) is None else value for row in rows]

    return scores
