"""Attacks on one meaningful parameter of each image (Hsiung et al., 2023)."""

import abc
import functools
import math
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from robustnas.attacks import transforms
from robustnas.attacks.ascent import Ascent
from robustnas.attacks.base import ATTACKS, Attacked, Target, on_survivors, per_image
from robustnas.attacks.gradient import GradientAttack, averaged
from robustnas.attacks.threats import Interval
from robustnas.core.settings import Amount, Count, Share

_GRID = 11


class Semantic(GradientAttack):
    """From a uniform start, `steps` signed steps of 2.5·eps/steps. `eps` is half the parameter's range.

    Steps get stuck in local maxima, so the survivors then meet `grid` evenly spaced values.
    """

    unit: ClassVar[str] = ""

    eps: Amount
    steps: Count = 10
    grid: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """By default 11. With one step, which is ES-CRNA-ME's attack, there is none."""

    @abc.abstractmethod
    def threat(self) -> Interval: ...

    def ascent(self) -> Ascent:
        return Ascent(self.threat(), self.steps, 2.5 * self.eps / self.steps, eot=self.eot)

    def budget_text(self) -> str:
        return f"±{self.eps:.3g}{self.unit}"

    def threat_text(self) -> str:
        return "semantic"

    def suffices_without_gradients(self, image_shape: tuple[int, ...]) -> bool:
        return self._grid_size() >= _GRID

    def _grid_size(self) -> int:
        return (_GRID if self.steps > 1 else 0) if self.grid is None else self.grid

    def run(self, target: Target) -> Attacked:
        threat = self.threat()
        result = self.ascent()(target, threat.sample(target.images))[0]
        if target.keep == "last":
            return result
        steady = replace(target, model=averaged(target.model, self.eot))
        if self.eot > 1:  # an image that failed one draw by luck must still meet the grid
            result = steady.judged(result.images)

        def attempt(value: float, so_far: Tensor, rows: Tensor) -> Attacked:
            part = steady.at(target.images, rows)
            images, survived = part.judged(
                threat.apply(part.images, part.images.new_full((len(rows),), value))
            )
            return Attacked(torch.where(per_image(survived, images), so_far[rows], images), survived)

        for offset in sorted(np.linspace(-self.eps, self.eps, self._grid_size()), key=abs, reverse=True):
            result = on_survivors(result, functools.partial(attempt, threat.neutral + offset, result.images))
        return result


@ATTACKS.register("hue")
class Hue(Semantic):
    """Turns every colour round the colour wheel, by the worst angle up to ε radians."""

    needs_colour: ClassVar[bool] = True
    unit: ClassVar[str] = " rad"
    eps: Amount = math.pi

    def threat(self) -> Interval:
        return Interval(transforms.shift_hue, 0, self.eps)


@ATTACKS.register("saturation")
class Saturation(Semantic):
    """Makes the colours duller or stronger, by the worst factor within 1 ± ε."""

    needs_colour: ClassVar[bool] = True
    eps: Share = 0.3

    def threat(self) -> Interval:
        return Interval(transforms.scale_saturation, 1, self.eps)


@ATTACKS.register("rotation")
class Rotation(Semantic):
    """Rotates the image by the worst angle up to ε degrees."""

    unit: ClassVar[str] = "°"
    eps: Amount = 10.0

    def threat(self) -> Interval:
        return Interval(transforms.rotate, 0, self.eps)


@ATTACKS.register("brightness")
class Brightness(Semantic):
    """Adds the worst amount within ±ε to every pixel."""

    eps: Share = 0.2

    def threat(self) -> Interval:
        return Interval(transforms.shift_brightness, 0, self.eps)


@ATTACKS.register("contrast")
class Contrast(Semantic):
    """Multiplies every pixel by the worst factor within 1 ± ε."""

    eps: Share = 0.3

    def threat(self) -> Interval:
        return Interval(transforms.scale_contrast, 1, self.eps)
