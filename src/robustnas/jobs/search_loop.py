"""The ask/tell loop: journalled, resumable, and pruned where that cannot change the top."""

import heapq
import math
from collections.abc import Callable

from threadpoolctl import threadpool_limits

from robustnas.core.devices import torch_threads
from robustnas.core.progress import log
from robustnas.core.records import Outcome, Request, ranked_by_terms
from robustnas.evaluators.base import Evaluator
from robustnas.execution.pool import Lost, Pool
from robustnas.runs.journal import Journal
from robustnas.spaces.catalogue import cost_of
from robustnas.strategies.base import Problem, Strategy, Study


class SearchLoop:
    """Resuming runs the strategy again from its seed, and answers from the journal where it can."""

    def __init__(
        self, evaluator: Evaluator, pool: Pool, journal: Journal, advance: Callable[[int], None]
    ) -> None:
        self._evaluator, self._pool, self._journal, self._advance = evaluator, pool, journal, advance
        self.known = {
            (outcome.arch, outcome.fidelity): outcome
            for outcome in map(Outcome.from_record, journal.records())
        }
        self._candidates: dict[str, Outcome] = {}

    def run(self, strategy: Strategy, problem: Problem, exact_top: int | None) -> list[Outcome]:
        """Every candidate's final outcome, as proposed. Only the best `exact_top` need be scored."""
        prunes = exact_top is not None and self._evaluator.has_bound and not strategy.needs_every_score
        # A strategy's own models are small, and must add up alike on every machine.
        with torch_threads(1), threadpool_limits(1, user_api="blas"):
            study = Study(strategy, problem)
            while requests := study.ask():
                outcomes = self._pruned(requests, exact_top or 0) if prunes else self.measure(requests)
                self._candidates |= {
                    o.arch: o for o, r in zip(outcomes, requests, strict=True) if r.fidelity == "full"
                }
                if self._evaluator.ranks_terms:
                    self._candidates = {o.arch: o for o in ranked_by_terms(list(self._candidates.values()))}
                    outcomes = [self._candidates.get(outcome.arch, outcome) for outcome in outcomes]
                study.tell(outcomes)
        return list(self._candidates.values())

    def measure(self, requests: list[Request]) -> list[Outcome]:
        missing = list(
            {(r.arch, r.fidelity): r for r in requests if (r.arch, r.fidelity) not in self.known}.values()
        )
        self._advance(sum(map(_counts_as_progress, requests)) - sum(map(_counts_as_progress, missing)))
        if cheap := sum(request.fidelity == "low" for request in missing):
            log.info("Measuring %d candidates at low fidelity, outside the budget", cheap)
        for place, outcome in self._pool.map(missing):
            request = missing[place]
            if isinstance(outcome, Lost):
                params = cost_of(request.arch, self._evaluator.skeleton).params
                outcome = Outcome(request.arch, request.fidelity, failure=outcome.cause, params=params)
            self._journal.append(outcome.record())
            self.known[request.arch, request.fidelity] = outcome
            self._advance(_counts_as_progress(request))
        return [self.known[request.arch, request.fidelity] for request in requests]

    def _pruned(self, requests: list[Request], top: int) -> list[Outcome]:
        """Bound everything, then finish scores from the highest bound down until none can reach the top."""
        outcomes = {o.arch: o for o in self.measure([Request(request.arch, "bound") for request in requests])}
        waiting = sorted(((o.bound, o.arch) for o in outcomes.values() if o.bound is not None), reverse=True)
        while waiting:
            scores = heapq.nlargest(top, (o.merit for o in (*self._candidates.values(), *outcomes.values())))
            threshold = scores[-1] if len(scores) == top else -math.inf
            size = max(self._pool.size, top - sum(map(math.isfinite, scores)))
            wave = [Request(arch, bound=bound) for bound, arch in waiting[:size] if bound >= threshold]
            outcomes |= {outcome.arch: outcome for outcome in self.measure(wave)}
            waiting = waiting[size:] if len(wave) == size else []
        return [outcomes[request.arch] for request in requests]


def _counts_as_progress(request: Request) -> bool:
    return request.fidelity != "low" and request.bound is None
