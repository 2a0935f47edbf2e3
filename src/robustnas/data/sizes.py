"""The image size that a set gets when the user names none."""

import math
import statistics
from collections.abc import Sequence

from robustnas.core.errors import UsageError
from robustnas.core.notices import warn
from robustnas.data.reading import Reading

LARGEST_DEFAULT_SIDE = 64
_THIN_RATIO = 4
_THIN_SIDE = 16


def natural_size(sizes: Sequence[tuple[int, int]], reading: Reading) -> tuple[int, int]:
    """Small images of one size keep it. Others become squares of their median side, 64 at most."""
    if reading.size or not sizes:
        return reading.size or (1, 1)
    if len(set(sizes)) == 1 and (reading.keeps_size or max(sizes[0]) <= LARGEST_DEFAULT_SIDE):
        return sizes[0]
    if reading.keeps_size:
        raise UsageError(
            f"{reading.name} has images of several sizes, and the model does not say which size it takes. "
            "Give the one that it was trained at, as --image-size."
        )
    short, long = statistics.median_low(map(min, sizes)), statistics.median_low(map(max, sizes))
    side = min(short, LARGEST_DEFAULT_SIDE)
    if long >= _THIN_RATIO * short:
        if short < _THIN_SIDE:  # a square of the short side would keep next to nothing
            side = min(math.isqrt(short * long), LARGEST_DEFAULT_SIDE)
        warn(
            f"The images are thin, about {long} by {short} pixels, and are squeezed to {side}×{side}. "
            "Give --image-size HEIGHTxWIDTH to keep their shape."
        )
    return side, side
