"""What a strategy is. It sees no images and writes no files; a resume replays its requests."""

import abc
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robustnas.core.records import Outcome, Request, average_ranks
from robustnas.core.registry import Registry
from robustnas.core.settings import Settings
from robustnas.strategies.domain import Domain

Plan = Generator[list[Request], list[Outcome], None]
"""Yields batches of requests, and is sent each batch's outcomes in the same order."""


@dataclass
class Problem:
    domain: Domain
    budget: int
    """How many distinct architectures may be measured at full fidelity."""
    rng: np.random.Generator
    evaluations: tuple[str, ...] = ()
    """The metrics whose mean is the score, if it is such a mean."""
    has_low_fidelity: bool = False
    prior: Callable[[list[str]], list[float]] | None = None
    """A proxy's scores, with -inf for failures, to warm-start from."""
    findings: dict[str, Any] = field(default_factory=dict)
    """Whatever the strategy wants in the result, as JSON data."""
    first: tuple[str, ...] = ()
    """Allowed architectures that are known to be good. A strategy may start from them."""


class Strategy(Settings, abc.ABC):
    """Chooses the candidates of a search. Its fields are its settings.

    Example:
        >>> @robustnas.register_strategy("blind")
        ... class Blind(robustnas.Strategy):
        ...     def plan(self, problem):
        ...         archs = problem.domain.sample(problem.budget, problem.rng, set())
        ...         yield [robustnas.Request(arch) for arch in archs]
    """

    needs_every_score: ClassVar[bool] = True
    """If not, candidates that cannot reach the top may come back bounded, not scored."""
    takes_prior: ClassVar[bool] = False
    space_settings: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    """By space: the defaults that this strategy's paper gives it."""

    @abc.abstractmethod
    def plan(self, problem: Problem) -> Plan:
        """Yield lists of `Request`s, and be sent their `Outcome`s. An empty list ends the search.

        Args:
            problem: The allowed architectures, the budget, and the only random generator to draw from.
        """

    def wants_prior(self) -> bool:
        """Whether to start from a free proxy's scores when the user names no proxy."""
        return False

    def default_budget(self, usual: int) -> int:
        """The budget when none is given, for evaluators that measure accuracy."""
        return usual


class Study:
    """Ask and tell, for a caller who owns the loop. It enforces the budget, whatever the strategy does."""

    def __init__(self, strategy: Strategy, problem: Problem) -> None:
        self._plan = strategy.plan(problem)
        self._problem = problem
        self._measured: set[str] = set()
        self._batch = next(self._plan, [])

    def ask(self) -> list[Request]:
        """The next batch. It is empty when the search is over."""
        allowed = []
        for request in self._batch:
            if request.fidelity == "full":
                key = self._problem.domain.space.key(request.arch)
                if key not in self._measured and len(self._measured) == self._problem.budget:
                    self._plan.close()
                    break
                self._measured.add(key)
            allowed.append(request)
        return allowed

    def tell(self, outcomes: list[Outcome]) -> None:
        try:
            self._batch = self._plan.send(outcomes)
        except StopIteration:
            self._batch = []


def requests_for(archs: Sequence[str]) -> list[Request]:
    return [Request(arch) for arch in archs]


def standard_ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Ranks with mean 0 and variance near 1. They tame outliers, and put failures (-inf) last."""
    ranks = average_ranks(values)
    return (ranks - (len(ranks) + 1) / 2) * (12**0.5 / len(ranks))


STRATEGIES: Registry[Strategy] = Registry("strategy", "robustnas.strategies")
