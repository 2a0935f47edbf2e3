"""What strategies ask for and evaluators answer."""

import math
from dataclasses import dataclass, field
from typing import Literal

Fidelity = Literal["full", "low", "bound"]
Status = Literal["scored", "bounded", "failed"]


@dataclass(frozen=True)
class Request:
    arch: str
    fidelity: Fidelity = "full"
    weights: tuple[tuple[str, float], ...] = ()
    """If given, only these evaluations are run, and the score is their weighted sum."""
    bound: float | None = None
    """The upper bound already measured for this architecture, so that its work is not repeated."""


@dataclass(frozen=True)
class Outcome:
    """A measurement or a named failure. A bounded outcome has `bound` in place of a score."""

    arch: str
    fidelity: Fidelity = "full"
    score: float | None = None
    bound: float | None = None
    failure: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    params: int | None = None
    seconds: float = 0.0
    passes: int = 0
    """Images sent forward plus images sent backward, where the evaluator counts them."""

    @property
    def status(self) -> Status:
        if self.failure is not None:
            return "failed"
        return "bounded" if self.score is None else "scored"

    @property
    def merit(self) -> float:
        """For ordering only: whatever has no score comes last."""
        return -math.inf if self.score is None else self.score


def best_first(outcomes: list[Outcome]) -> list[Outcome]:
    """Ties go to the smaller network, then by text, so that arrival order never matters."""
    return sorted(outcomes, key=lambda outcome: (-outcome.merit, outcome.params or 0, outcome.arch))
