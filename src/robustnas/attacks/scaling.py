"""Rescales logits for the attacker, where their size would weaken an attack on the cross-entropy.

Huge logits saturate the softmax, so its gradient vanishes. Tiny ones flatten it, so the attack aims at
no class in particular (Croce and Hein, 2020, section 4). A positive factor changes no prediction.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from robustnas.attacks.base import Target
from robustnas.core.notices import note
from robustnas.networks.frozen import Classifier

_USUAL_LEAD = 4.0
_SATURATING_MARGIN = 16
"""Past it, the top class's probability rounds to 1 in float32."""
RESCALED = "The logits are unusually small or large, so some attacks rescaled them. No prediction changes."


@dataclass(frozen=True)
class LogitRange:
    """The clean logits that an attack takes as they are."""

    least_lead: float
    """Of the top logit over the mean, for the median image."""
    widest_margin: float
    """Of the top logit over the second, for any image."""

    def factor(self, logits: Tensor) -> float:
        """1 inside the range. Otherwise a power of two, by which floats multiply exactly."""
        top, second = logits.topk(2, dim=1).values.unbind(dim=1)
        lead, margin = float((top - logits.mean(dim=1)).median()), float((top - second).max())
        # With two classes, a flat softmax aims at the right one anyway.
        too_small = lead < self.least_lead and logits.shape[1] > 2
        if lead <= 0 or margin <= 0 or not (too_small or margin > self.widest_margin):
            return 1.0
        # Classes masked with -1e9 make the lead huge, and one sure image must not saturate.
        wanted = round(math.log2(_USUAL_LEAD / (lead if too_small else min(lead, margin))))
        return 2.0 ** min(wanted, math.floor(math.log2(_SATURATING_MARGIN / margin)))


USUAL = LogitRange(0.5, _SATURATING_MARGIN)
WORKABLE = LogitRange(0.05, 80)
"""For attacks whose exact result others can reproduce. Past 80, the other probabilities underflow."""


@dataclass(frozen=True)
class _Scaled:
    model: Classifier
    factor: float

    def __call__(self, images: Tensor) -> Tensor:
        return self.model(images) * self.factor


def rescaled_for(target: Target, logits: Tensor, allowed: LogitRange | None) -> Target:
    """`target`, or a copy whose logits have a usual size. `logits` are its clean ones."""
    factor = 1.0 if allowed is None else allowed.factor(logits)
    if factor == 1:
        return target
    note(RESCALED)
    scaled = target.at(target.images)
    scaled.model = _Scaled(target.model, factor)
    return scaled
