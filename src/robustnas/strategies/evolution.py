"""Regularised evolution (Real et al., 2019)."""

from collections import deque

from robustnas.core.records import best_first
from robustnas.core.settings import Count
from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy, requests_for


@STRATEGIES.register("evolution")
class Evolution(Strategy):
    """Regularised evolution (Real et al., 2019, Algorithm 1): a tournament's winner is mutated,
    and the oldest member dies.
    """

    population: Count = 10
    tournament: Count = 5
    batch: Count = 2
    """Children measured at once. Raise it to use more workers."""

    def plan(self, problem: Problem) -> Plan:
        domain, rng = problem.domain, problem.rng
        taken: set[str] = set()
        outcomes = yield requests_for(domain.sample(self.population, rng, taken))
        population = deque(outcomes, maxlen=self.population)
        while len(taken) < problem.budget:
            children = []
            for _ in range(self.batch):
                rivals = [population[index] for index in rng.permutation(len(population))[: self.tournament]]
                genes = domain.mutate(domain.space.encode(best_first(rivals)[0].arch), rng)
                if child := domain.near(genes, rng, taken):
                    children.append(child)
            population.extend((yield requests_for(children)))
