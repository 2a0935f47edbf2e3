"""NSGA-II (Deb et al., 2002)."""

from robustnas.core.records import Outcome
from robustnas.core.settings import Count
from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy, requests_for
from robustnas.strategies.pareto import crowding, fronts, objectives


def _ranked(outcomes: list[Outcome]) -> list[Outcome]:
    """By front, then the least crowded first. Failures come last."""
    scored = [outcome for outcome in outcomes if outcome.score is not None]
    points = objectives(scored)
    order = [
        front[index]
        for front in fronts(points)
        for index in (-crowding(points[front])).argsort(kind="stable")
    ]
    return [scored[row] for row in order] + [outcome for outcome in outcomes if outcome.score is None]


@STRATEGIES.register("nsga2")
class Nsga2(Strategy):
    """NSGA-II (Deb et al., 2002): evolves the trade-off between robustness, clean accuracy and size."""

    population: Count = 12

    def plan(self, problem: Problem) -> Plan:
        domain, rng = problem.domain, problem.rng
        taken: set[str] = set()
        population = _ranked((yield requests_for(domain.sample(self.population, rng, taken))))
        while len(taken) < problem.budget:
            children = domain.offspring([member.arch for member in population], self.population, rng, taken)
            population = _ranked(population + (yield requests_for(children)))[: self.population]
