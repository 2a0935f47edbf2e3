"""Attacks on one meaningful parameter of each image (Hsiung et al., 2023)."""

import abc
import math
from typing import ClassVar

from robustnas.attacks import transforms
from robustnas.attacks.ascent import Ascent
from robustnas.attacks.base import ATTACKS, Attacked, Target
from robustnas.attacks.gradient import GradientAttack
from robustnas.attacks.threats import Interval
from robustnas.core.settings import Amount, Count, Share


class Semantic(GradientAttack):
    """From a uniform start, `steps` signed steps of 2.5·eps/steps. `eps` is half the parameter's range."""

    unit: ClassVar[str] = ""

    eps: Amount
    steps: Count = 10

    @abc.abstractmethod
    def threat(self) -> Interval: ...

    def ascent(self) -> Ascent:
        return Ascent(self.threat(), self.steps, 2.5 * self.eps / self.steps, eot=self.eot)

    def budget_text(self) -> str:
        return f"±{self.eps:.3g}{self.unit}"

    def threat_text(self) -> str:
        return "semantic"

    def run(self, target: Target) -> Attacked:
        return self.ascent()(target, self.threat().sample(target.images))[0]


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
