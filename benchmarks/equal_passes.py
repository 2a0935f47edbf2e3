"""Runs ES-CRNA-ME, its ablations and two plain searches until each has spent the same image passes."""

from collections.abc import Callable, Iterator

import numpy as np

from robustnas.core.records import Outcome, Request, best_first
from robustnas.core.seeds import derive_rng
from robustnas.spaces.catalogue import cost_of
from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy, Study, requests_for
from robustnas.strategies.domain import Domain

Measure = Callable[[Request], Outcome]

FULL_METHOD, UNMERGED = "ES-CRNA-ME", "S-CRNA"
MULTIPLES = (0.5, 1, 2, 3, 5, 10)


def largest_first(domain: Domain, rng: np.random.Generator) -> list[str]:
    """Every listed network, by its parameters. `rng` breaks ties."""
    archs = list(domain.listing.values())
    sizes = np.array([cost_of(arch, domain.skeleton).params for arch in archs])
    return [archs[row] for row in np.lexsort((rng.random(len(archs)), -sizes))]


class Largest(Strategy):
    """The baseline that needs no search."""

    def plan(self, problem: Problem) -> Plan:
        yield requests_for(largest_first(problem.domain, problem.rng))


def methods(settings: str) -> dict[str, Strategy]:
    """`settings` are those of `es-crna-me`, each after a colon."""
    evolving = {FULL_METHOD: "", "ES-CRNA": ":surrogate=false", UNMERGED: ":surrogate=false:merge=false"}
    return {name: STRATEGIES.create(f"es-crna-me{settings}{own}") for name, own in evolving.items()} | {
        "Random": STRATEGIES.create("random"),
        "The N largest": Largest(),
    }


def outcomes_of(strategy: Strategy, problem: Problem, measure: Measure) -> Iterator[Outcome]:
    study = Study(strategy, problem)
    while requests := study.ask():
        batch = []
        for request in requests:
            batch.append(measure(request))
            yield batch[-1]
        study.tell(batch)


def winners_at(limits: list[float], outcomes: Iterator[Outcome]) -> list[str | None]:
    """The best network measured in full within each number of passes. It stops measuring at the last."""
    spent, paid = 0, []
    for outcome in outcomes:
        spent += outcome.passes
        if spent > limits[-1]:
            break
        if outcome.fidelity == "full" and outcome.score is not None:
            paid.append((spent, outcome))
    ranked = (best_first([outcome for cost, outcome in paid if cost <= limit]) for limit in limits)
    return [each[0].arch if each else None for each in ranked]


def compare(
    settings: str, budget: int, domain: Domain, evaluations: tuple[str, ...], measure: Measure, seed: int
) -> dict:
    """ES-CRNA-ME runs to its `budget`, and sets the passes. Only S-CRNA goes on beyond them."""

    def problem(most: int) -> Problem:
        return Problem(domain, most, derive_rng(seed, "strategy"), evaluations, has_low_fidelity=True)

    strategies, own = methods(settings), problem(budget)
    whole = list(outcomes_of(strategies[FULL_METHOD], own, measure))
    passes, winners = sum(outcome.passes for outcome in whole), {}
    for name, strategy in strategies.items():
        multiples = [each for each in MULTIPLES if each <= 1 or name == UNMERGED]
        outcomes = (
            iter(whole)
            if name == FULL_METHOD
            else outcomes_of(strategy, problem(min(50 * budget, len(domain.listing) // 2)), measure)
        )
        found = winners_at([each * passes for each in multiples], outcomes)
        winners[name] = dict(zip(map(str, multiples), found, strict=True))
    return {"passes": passes, "attacks_run": len(own.findings["merging"].groups), "winners": winners}
