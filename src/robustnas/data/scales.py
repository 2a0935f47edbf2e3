"""One scale for all the deep or float images of a set, so that they keep their relative brightness."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Scale = tuple[float, float]
"""The stored values that become black and white."""
_VALUES_AT_ONCE = 2**20


def covering_scale(low: float, high: float, *, whole: bool) -> Scale:
    """The least round range that holds `low` and `high`. Being round, it outlasts adding images."""
    black = -(2.0 ** math.ceil(math.log2(-low))) if low < 0 else 0.0
    if whole:
        return black, max(2.0 ** int(max(high, 0)).bit_length() - 1, 255.0)
    if high <= 0 or 1 / 8 < high <= 1.01:  # resampling overshoots 1 a little
        return black, 1.0
    return black, 255.0 if 32 < high <= 255 else 2.0 ** math.ceil(math.log2(high))


def finite_range(values: NDArray[Any]) -> tuple[float, float]:
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        values = values[finite]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def to_bytes(values: NDArray[Any], scale: Scale) -> NDArray[np.uint8]:
    """`values` on `scale`, a few rows at a time. Whatever lies outside is clipped, and NaN is black."""
    black, white = scale
    result = np.empty(values.shape, dtype=np.uint8)
    step = max(_VALUES_AT_ONCE // values[0].size, 1)
    for start in range(0, len(values), step):
        part = (values[start : start + step].astype(np.float64) - black) * (255 / (white - black))
        result[start : start + step] = np.nan_to_num(part).round().clip(0, 255)
    return result
