"""What a search's journal says: its candidates, their ranking and the operations that they use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustnas.core.records import Outcome, best_first, ranked_by_terms
from robustnas.runs.folder import RunFolder
from robustnas.runs.journal import Journal
from robustnas.spaces.catalogue import space_of


@dataclass(frozen=True)
class SearchRecord:
    candidates: list[Outcome]
    """In the order first measured."""
    exact_ranking: list[Outcome]
    """The scored candidates that no bounded one could overtake."""

    @property
    def default_top(self) -> int:
        return max(1, len(self.candidates) // 10)


def read_search(folder: RunFolder) -> SearchRecord:
    outcomes = Journal(folder.path).read(Outcome)
    candidates = list({outcome.arch: outcome for outcome in outcomes if outcome.fidelity != "low"}.values())
    if any(outcome.status == "scored" and outcome.score is None for outcome in candidates):
        candidates = ranked_by_terms(candidates)
    floor = max(
        (o.bound for o in candidates if o.status == "bounded" and o.bound is not None), default=-math.inf
    )
    return SearchRecord(
        candidates, best_first([o for o in candidates if o.score is not None and o.score >= floor])
    )


@dataclass(frozen=True)
class OperationUse:
    top_mean: float
    overall_mean: float
    histogram: list[int]
    """How many of the top networks have it 0, 1, 2, ... times in the cell."""


def operation_use(top: Sequence[str], everyone: Sequence[str]) -> dict[str, dict[str, OperationUse]]:
    space = space_of(everyone[0])
    if space is None:
        return {}
    cells = {arch: space.operations(arch) for arch in everyone}

    def use(kind: str, operation: str) -> OperationUse:
        best, overall = ([cells[arch][kind].count(operation) for arch in archs] for archs in (top, everyone))
        histogram = np.bincount(best, minlength=len(cells[top[0]][kind]) + 1)
        return OperationUse(float(np.mean(best)), float(np.mean(overall)), histogram.tolist())

    return {
        kind: {
            name: use(kind, name) for name in sorted({name for each in cells.values() for name in each[kind]})
        }
        for kind in cells[everyone[0]]
    }
