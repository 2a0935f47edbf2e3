"""Shapes of residual network that are known to train well, at any size."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from robustnas.networks.graph import Shape
from robustnas.spaces.residual import Residual

_NARROWEST, _WIDEST = 2, 1024
_STEPS_A_CHANNEL = 2
_HEALTHY_WIDTH = 12
_LARGEST_STEM = 2


def _multiple(width: float, unit: int) -> int:
    return unit * max(1, round(width / unit))


def _whole_vectors(width: float) -> int:
    """A processor works on 16 channels at once, so 28 cost what 32 do."""
    return _multiple(width, 16 if width >= 14 else 4)


@dataclass(frozen=True)
class Design:
    side: int = 16
    """Of the first stage's maps, roughly."""
    depths: tuple[int, ...] = (1, 1, 1)
    factors: tuple[float, ...] = (1, 2, 3)
    """Each stage's width, relative to the first."""
    head: int = 2

    def at(self, width: float, image_shape: Shape) -> Residual:
        """Larger images are averaged down first, since training then runs on the small ones."""
        stride = max(1, round(math.sqrt(image_shape[1] * image_shape[2]) / self.side))
        pool = max(1, min(stride // _LARGEST_STEM, *image_shape[1:]))
        *early, last = (width * factor for factor in self.factors)
        widths = [*map(_whole_vectors, early), _multiple(last, 4)]
        stem = round(stride / pool)
        return Residual(stem=stem, pool=pool, depths=self.depths, widths=widths, head=self.head)

    def widest(self, image_shape: Shape, fits: Callable[[Residual], bool]) -> Residual | None:
        steps = range(_NARROWEST * _STEPS_A_CHANNEL, _WIDEST * _STEPS_A_CHANNEL + 1)
        fitting = bisect.bisect_left(
            steps, True, key=lambda step: not fits(self.at(step / _STEPS_A_CHANNEL, image_shape))
        )
        return self.at(steps[fitting - 1] / _STEPS_A_CHANNEL, image_shape) if fitting else None


_STANDARD = Design()
_LARGE = Design(side=32, depths=(1, 1, 2, 2), factors=(1, 2, 4, 8), head=1)
_LARGE_FROM_PARAMS = 3_000_000
SMALLEST = Design(side=4, depths=(1, 1), factors=(1, 1), head=1)


def first_choice(params: int, image_shape: Shape, fits: Callable[[Residual], bool]) -> Design | None:
    """The design for a network of about `params`. It gives up detail only where the limits force it to."""
    usual = _LARGE if params >= _LARGE_FROM_PARAMS else _STANDARD
    designs = [usual, replace(usual, head=1), replace(_STANDARD, side=8), replace(_STANDARD, side=8, head=1)]
    widths = {}
    for design in designs:
        if network := design.widest(image_shape, fits):
            widths[design] = network.widths[0]
            if widths[design] >= _HEALTHY_WIDTH:
                return design
    if widths:
        return max(widths, key=widths.__getitem__)
    return SMALLEST if SMALLEST.widest(image_shape, fits) else None
