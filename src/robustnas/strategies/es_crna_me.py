"""ES-CRNA-ME (Sun et al.), Algorithm 1, with the switches for its two ablations."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import ClassVar

import numpy as np

from robustnas.core.records import Outcome, Request, best_first
from robustnas.core.settings import Count, Share
from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy
from robustnas.strategies.merging import merge_evaluations
from robustnas.strategies.surrogate import Surrogate

Weights = tuple[tuple[str, float], ...]
_FIRST_FIT, _FINE_TUNING = 100, 40


@STRATEGIES.register("es-crna-me")
class EsCrnaMe(Strategy):
    """Evolution guided by a surrogate, with correlated attacks merged so that fewer are run (Sun et al.).

    The budget sets the number of generations: 80 gives the paper's 20, and 420 its ablations'.

    `surrogate=false` is ES-CRNA, and with `merge=false` too it is S-CRNA. An evaluator without a low
    fidelity skips lines 1 to 4, and the surrogate learns from the archive alone.
    """

    space_settings: ClassVar[Mapping[str, Mapping[str, object]]] = {"darts": {"shared_inputs": True}}

    merge: bool = True
    surrogate: bool = True
    population: Count = 20
    """Cut to half the budget if that is smaller, so that some of the budget is left to evolve with."""
    per_generation: Count = 3
    low_fidelity: Count = 200
    """Architectures that the surrogate first learns from."""
    merge_sample: Count = 20
    """Architectures that the correlations come from. The paper's five are too few."""
    threshold: Share = 0.7
    fitted: bool = True
    """Whether the coefficients come from a regression, or from the ratios of Eq. 15."""
    joint: bool = True
    """Whether the surrogate goes on learning from the low fidelity too, or from the archive alone."""

    def default_budget(self, usual: int) -> int:
        """Without the surrogate there are as many generations, and each is measured whole."""
        if self.surrogate:
            return usual
        generations = max(1, (usual - self.population) // self.per_generation)
        return self.population * (1 + generations)

    def plan(self, problem: Problem) -> Plan:
        domain, rng = problem.domain, problem.rng
        cheaply_seen: set[str] = set()
        weights, low = yield from self._merge(problem, cheaply_seen)
        surrogate = Surrogate(domain, int(rng.integers(2**31))) if self.surrogate else None
        if surrogate and problem.has_low_fidelity:
            if more := domain.sample(max(self.low_fidelity - len(low), 0), rng, cheaply_seen):
                merged = yield [Request(arch, "low", weights) for arch in more]
                if weights:
                    problem.findings["passes_a_candidate"] = {
                        "unmerged": fmean(outcome.passes for outcome in low),
                        "merged": fmean(outcome.passes for outcome in merged),
                    }
                low += merged
            surrogate.fit([low], _FIRST_FIT)
        size = min(self.population, max(2, problem.budget // 2))
        archived = set(map(domain.space.key, problem.first))
        population = [*problem.first, *domain.sample(size - len(archived), rng, archived)]
        archive = yield [Request(arch, "full", weights) for arch in population]
        while len(archived) < problem.budget:
            if surrogate is None:
                parents = [outcome.arch for outcome in best_first(archive)[:size]]
                chosen = domain.offspring(parents, size, rng, archived)
            else:
                surrogate.fit([archive, low] if self.joint and low else [archive], _FINE_TUNING)
                population, chosen = self._generation(problem, surrogate, population, archived)
            outcomes = yield [Request(arch, "full", weights) for arch in chosen]
            archive = archive + outcomes
            if surrogate is not None:
                pairs = zip(surrogate.predict(chosen).values(), outcomes, strict=True)
                problem.findings.setdefault("surrogate", []).extend(
                    [guess, each.score] for guess, each in pairs
                )

    def _merge(
        self, problem: Problem, seen: set[str]
    ) -> Generator[list[Request], list[Outcome], tuple[Weights, list[Outcome]]]:
        """Lines 1 and 2: the merged weights, and the sample's outcomes under them."""
        names = problem.evaluations
        if not (self.merge and problem.has_low_fidelity and len(names) > 1):
            return (), []
        sample = yield [
            Request(arch, "low") for arch in problem.domain.sample(self.merge_sample, problem.rng, seen)
        ]
        scored = [outcome for outcome in sample if outcome.score is not None]
        if len(scored) < 3:
            return (), sample
        accuracies = np.array([[outcome.metrics[name] for name in names] for outcome in scored])
        problem.findings["merging"] = merging = merge_evaluations(
            names, accuracies, self.threshold, fitted=self.fitted
        )
        weights = merging.weights()
        return weights, [replace(o, score=sum(w * o.metrics[name] for name, w in weights)) for o in scored]

    def _generation(
        self, problem: Problem, surrogate: Surrogate, population: list[str], archived: set[str]
    ) -> tuple[list[str], list[str]]:
        """Lines 8 and 9: the next population, and its best members that are not yet in the archive."""
        domain = problem.domain

        def ranked(archs: list[str]) -> list[str]:
            predicted = surrogate.predict(archs)
            return sorted(archs, key=lambda arch: -predicted[arch])

        seen = archived | {domain.space.key(arch) for arch in population}
        everyone = ranked(
            population + domain.offspring(ranked(population), len(population), problem.rng, seen)
        )
        problem.findings["offspring"] = problem.findings.get("offspring", 0) + len(everyone) - len(population)
        chosen = [arch for arch in everyone if domain.space.key(arch) not in archived][: self.per_generation]
        archived.update(map(domain.space.key, chosen))
        return everyone[: len(population)], chosen
