"""Merging of correlated evaluations: ES-CRNA-ME's Eqs. 11 to 15."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustnas.tables.agreement import kendall


@dataclass(frozen=True)
class Merging:
    evaluations: list[str]
    correlation: list[list[float | None]]
    """Kendall τ-b between evaluations. None where one of them is constant."""
    groups: dict[str, list[str]]
    """Each evaluation that is still run, and all that it stands for."""
    coefficients: dict[str, float]
    """k of Eq. 15."""

    def weights(self) -> tuple[tuple[str, float], ...]:
        """Eq. 14: the estimate of the full mean is Σ weight × accuracy."""
        return tuple((name, k / len(self.evaluations)) for name, k in self.coefficients.items())


def merge_groups(correlation: Sequence[Sequence[float | None]], threshold: float) -> dict[int, list[int]]:
    """In index order, each free evaluation absorbs the free ones above the threshold. It is not transitive."""
    free, groups = list(range(len(correlation))), {}
    while free:
        leader = free[0]
        groups[leader] = [
            other for other in free if other == leader or (correlation[leader][other] or 0) > threshold
        ]
        free = [other for other in free if other not in groups[leader]]
    return groups


def merge_evaluations(
    names: Sequence[str], accuracies: NDArray[np.float64], threshold: float = 0.7
) -> Merging:
    """`accuracies` is architectures×evaluations.

    k is a group's summed accuracy over its representative's, averaged over the architectures where
    the representative is not zero. A constant column has no rank, so it stays alone: a small sample
    cannot show that it is constant everywhere.
    """
    columns = accuracies.T
    correlation = [[kendall(a, b) for b in columns] for a in columns]
    groups, coefficients = {}, {}
    for leader, members in merge_groups(correlation, threshold).items():
        rows = columns[leader] != 0
        groups[names[leader]] = [names[member] for member in members]
        ratios = columns[members].sum(axis=0)[rows] / columns[leader][rows]
        coefficients[names[leader]] = float(ratios.mean()) if rows.any() else 1.0
    return Merging(list(names), correlation, groups, coefficients)
