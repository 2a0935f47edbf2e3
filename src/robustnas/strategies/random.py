"""Random search, as in the ZCP paper."""

from typing import ClassVar

from robustnas.strategies.base import STRATEGIES, Plan, Problem, Strategy, requests_for


@STRATEGIES.register("random")
class RandomSearch(Strategy):
    """Draws distinct architectures at random, within the limits."""

    needs_every_score: ClassVar[bool] = False

    def plan(self, problem: Problem) -> Plan:
        yield requests_for(problem.domain.sample(problem.budget, problem.rng, set()))
