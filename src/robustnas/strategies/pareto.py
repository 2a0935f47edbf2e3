"""Trade-offs between clean accuracy, robustness and size."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from robustnas.core.records import Outcome

Points = NDArray[np.float64]


def objectives(outcomes: Sequence[Outcome]) -> Points:
    """N×3, all to be maximised: robustness, clean accuracy and minus the size. All must be scored.

    Robustness is the mean of the attacked accuracies, or the score of an evaluator that has none.
    """

    def point(outcome: Outcome) -> tuple[float, float, float]:
        attacked = [value for name, value in outcome.metrics.items() if name != "clean"]
        robust = float(np.mean(attacked)) if attacked and "clean" in outcome.metrics else outcome.sort_score
        return robust, outcome.metrics.get("clean", 0.0), -(outcome.params or 0)

    return np.array([point(outcome) for outcome in outcomes]).reshape(-1, 3)


def fronts(points: Points) -> Iterator[list[int]]:
    """Rows that nothing dominates, then those that only they dominate, and so on."""
    # In this order no row can dominate an earlier one.
    left = [int(row) for row in np.lexsort(-points.T[::-1])]
    while left:
        front: list[int] = []
        dominated: list[int] = []
        leaders = points[:0]
        previous, beaten = None, False
        for row in left:
            point = points[row]
            # Equal points are neighbours, and share one verdict. A proxy such as size makes thousands.
            if previous is None or (point != previous).any():
                beaten = bool(((leaders >= point).all(axis=1) & (leaders > point).any(axis=1)).any())
                if not beaten:
                    leaders = np.vstack([leaders, point])
            (dominated if beaten else front).append(row)
            previous = point
        yield front
        left = dominated


def crowding(points: Points) -> Points:
    """Each row's distance to its neighbours, summed over the objectives that vary. Extremes get infinity."""
    distances = np.zeros(len(points))
    for values in points.T:
        order = values.argsort(kind="stable")
        if span := np.ptp(values):
            distances[order[1:-1]] += (values[order[2:]] - values[order[:-2]]) / span
            distances[order[[0, -1]]] = np.inf
    return distances
