"""From the trials' results to each candidate's score, and a winner."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustnas.core.errors import MeasurementError
from robustnas.core.statistics import from_bits
from robustnas.data.dataset import Indices
from robustnas.pipelines.auto.plan import Changes, PlannedNetwork
from robustnas.searching.results import Candidate
from robustnas.training.validation import balanced_mean

_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class RaceResult:
    """`clean` and `robust` have a 1 for each scored image that the trial got right."""

    arch: str
    clean: str = ""
    robust: str = ""
    seconds: float = 0.0
    failure: str | None = None
    settings: Changes = field(default_factory=dict)

    def marks(self) -> NDArray[np.float64]:
        return np.add(from_bits(self.clean), from_bits(self.robust), dtype=np.float64) / 2


@dataclass(frozen=True)
class NamedCandidate(Candidate):
    name: str = ""
    """That of its entry in the plan."""


def traits(each: PlannedNetwork | RaceResult) -> frozenset[tuple[str, object]]:
    """What tells one candidate from another."""
    return frozenset({"arch": each.arch, **each.settings}.items())


def compared(
    planned: Sequence[PlannedNetwork], results: Sequence[RaceResult], labels: Indices
) -> list[NamedCandidate]:
    """Balanced accuracies, and each candidate's paired lead over the first that did not fail."""
    reference = next((result for result in results if result.failure is None), None)
    candidates = []
    for each, result in zip(planned, results, strict=True):
        score, metrics = None, {}
        if reference and result.failure is None:
            score = balanced_mean(result.marks(), labels)[0]
            lead, error = balanced_mean(result.marks() - reference.marks(), labels)
            clean, robust = (
                balanced_mean(from_bits(bits), labels)[0] for bits in (result.clean, result.robust)
            )
            metrics = {"clean": clean, "robust": robust, "lead": lead, "lead_error": error}
        candidates.append(NamedCandidate(each.arch, score, each.params, metrics, result.failure, each.name))
    return candidates


def is_promising(candidate: PlannedNetwork, tried: Sequence[NamedCandidate]) -> bool:
    """A pair of augmentations is worth a trial only if each alone did no harm."""
    scores = {each.name: each.score or 0.0 for each in tried}
    return all(scores.get(part, 1.0) >= scores.get("plain", 0.0) for part in candidate.name.split(" + "))


def winner_of(candidates: Sequence[NamedCandidate], least_lead: float = 0.0) -> tuple[NamedCandidate, str]:
    """The first candidate wins unless another leads it by more than noise would. A clause says which."""
    if all(each.failure for each in candidates):
        raise MeasurementError(
            f"No network could be trained. The first failed because {candidates[0].failure}."
        )
    usual, *others = (each for each in candidates if each.failure is None)
    ahead = [
        each
        for each in others
        if each.metrics["lead"] > max(least_lead, _STANDARD_ERRORS * each.metrics["lead_error"])
    ]
    if not ahead:
        return usual, f"nothing clearly beat the default, “{usual.name}”"
    winner = max(ahead, key=lambda each: each.metrics["lead"])
    lead, error = (100 * winner.metrics[key] for key in ("lead", "lead_error"))
    return (
        winner,
        f"“{winner.name}” led the default, “{usual.name}”, by {lead:.1f} points (standard error {error:.1f})",
    )
