"""What a search returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustnas.core.errors import MeasurementError
from robustnas.core.files import jsonable
from robustnas.core.records import Outcome, best_first
from robustnas.core.results import Result
from robustnas.searching.limits import Latency
from robustnas.spaces.base import Skeleton
from robustnas.strategies.base import Problem
from robustnas.strategies.pareto import fronts, objectives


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
class Ranking(Result):
    """The candidates from which a network was chosen."""

    best: Candidate
    evaluations: int
    """Distinct architectures at the highest fidelity, whether scored, bounded or failed."""
    top: list[Candidate]
    seconds: float
    """Spent measuring candidates, summed over workers."""


@dataclass(frozen=True)
class SearchResult(Ranking):
    """What `search` found. `best.arch`, or the result itself, can be given to `train`."""

    pareto: list[Candidate]
    """Those that no other scored candidate beats on robustness, clean accuracy and size together."""
    bounded: int
    failures: int
    low_fidelity: int
    stopped: str
    passes: int
    skeleton: Skeleton
    findings: dict[str, Any]
    evaluator: dict[str, Any] = field(default_factory=dict)
    """Its name and its settings."""
    warm_start: str | None = None
    """The proxy that the strategy started from."""
    latency: Latency | None = None
    """The best network's, under a limit on latency."""
    unmeasured: int = 0
    """Candidates that the machine failed to measure. A repeat of the command tries them again."""
    out: Path | None = None


def summarise(candidates: list[Outcome], measured: list[Outcome], problem: Problem, top: int) -> SearchResult:
    """`candidates` holds each architecture's last outcome, and `measured` those of every fidelity."""
    ranking = best_first([outcome for outcome in candidates if outcome.status != "bounded"])
    scored = [outcome for outcome in ranking if outcome.status == "scored"]
    if not scored:
        cause = f"The first failed because {ranking[0].failure}" if ranking else "None fits the limits"
        raise MeasurementError(f"No candidate could be measured. {cause}.")
    if len(candidates) == problem.budget:
        stopped = "the budget is spent"
    else:
        stopped = "the space is exhausted: no new architecture could be found"
    return SearchResult(
        best=Candidate.of(scored[0]),
        evaluations=len(candidates),
        top=[Candidate.of(outcome) for outcome in ranking[:top]],
        pareto=[Candidate.of(scored[row]) for row in next(fronts(objectives(scored)))],
        bounded=len(candidates) - len(ranking),
        failures=len(ranking) - len(scored),
        low_fidelity=sum(outcome.fidelity == "low" for outcome in measured),
        stopped=stopped,
        seconds=sum(outcome.seconds for outcome in measured),
        passes=sum(outcome.passes for outcome in measured),
        skeleton=problem.domain.skeleton,
        findings=jsonable(problem.findings),
    )
