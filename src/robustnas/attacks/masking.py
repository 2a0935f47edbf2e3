"""Signs that attacks are failing for the wrong reason (Athalye et al., 2018; Croce and Hein, 2020)."""

import functools
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from robustnas.attacks.adapter import Adapted
from robustnas.attacks.base import Attack, Target
from robustnas.attacks.norms import Fgsm, PgdLinf
from robustnas.attacks.running import clean_logits
from robustnas.attacks.scaling import USUAL, rescaled_for
from robustnas.core.failures import is_out_of_memory
from robustnas.core.notices import warn

OVERSTATED = "so the figures may overstate robustness"
_PROBED_IMAGES = 32
_CLEAR_GAP = 0.02


class Inspection:
    """Checks of the model itself, made once, on a few of the target's images."""

    def __init__(self, target: Target, count: int = _PROBED_IMAGES) -> None:
        self._checks = _Checks(target, count)

    def warnings(self, attack: Attack) -> list[str]:
        """Those that bear on `attack`."""
        while True:
            try:
                return list(self._checks.warnings(attack))
            except (RuntimeError, MemoryError) as error:
                probe = self._checks.probe
                if len(probe.images) == 1 or not is_out_of_memory(error):
                    raise
                self._checks = _Checks(probe, len(probe.images) // 2)


class _Checks:
    def __init__(self, target: Target, count: int) -> None:
        self.probe = Target(target.model, target.images[:count], target.labels[:count])

    def warnings(self, attack: Attack) -> Iterator[str]:
        if not attack.is_adversarial:
            return
        if self._is_random and getattr(attack, "eot", 1) == 1:
            yield (
                "The model is random: it gave two answers for one batch. Attacks assume not, "
                f"{OVERSTATED}. Average over its draws with a setting such as pgd-linf:eot=20."
            )
        if not self._is_random and self._mixes_images:
            yield (
                "The model's answer for an image depends on the rest of its batch, as when batch "
                f"normalisation has no running statistics. Attacks assume not, {OVERSTATED}."
            )
        if not attack.needs_gradient:
            return
        if self._logits.min() >= 0 and (self._logits.sum(dim=1) - 1).abs().max() < 5e-3:
            yield f"The model seems to return probabilities, not logits, {OVERSTATED}. Remove its softmax."
        if self._has_zero_gradient:
            model = self.probe.model
            fault = model.gradient_fault if isinstance(model, Adapted) else None
            cause = f"as autograd fails on the model ({fault})" if fault else "as when a layer blocks it"
            yield f"Some images have a zero gradient, {cause}, {OVERSTATED}. The attack `square` needs none."

    @functools.cached_property
    def _logits(self) -> Tensor:
        return clean_logits(self.probe.model, self.probe.images, self.probe.labels)

    @functools.cached_property
    def _is_random(self) -> bool:
        return self._changes(len(self._logits), 1e-4)

    @functools.cached_property
    def _mixes_images(self) -> bool:
        # Another batch size may also mean another kernel, and with it other rounding.
        return len(self._logits) >= 4 and self._changes(2, 0.05)

    def _changes(self, count: int, tolerance: float) -> bool:
        """Whether the first `count` images get other logits when they are passed again."""
        with torch.no_grad():
            again = self.probe.model(self.probe.images[:count])
        return bool((again - self._logits[:count]).abs().max() > tolerance * self._logits.abs().max())

    @functools.cached_property
    def _has_zero_gradient(self) -> bool:
        gradient = rescaled_for(self.probe, self._logits, USUAL).clean_gradient()
        return not gradient.flatten(1).any(dim=1).all()


def clearly_lower(first: float, second: float, images: int) -> bool:
    return second - first > max(_CLEAR_GAP, 1.5 / images)


def compare_attacks(attacks: Mapping[str, Attack], accuracy: Mapping[str, float], images: int) -> None:
    for single, fgsm in attacks.items():
        for iterated, pgd in attacks.items():
            one, many = accuracy[single], accuracy[iterated]
            comparable = (
                isinstance(fgsm, Fgsm) and isinstance(pgd, PgdLinf) and pgd.eps >= fgsm.eps and pgd.steps > 1
            )
            if comparable and clearly_lower(one, many, images):
                warn(f"One step ({single}) beat many ({iterated}). Gradients may be masked, {OVERSTATED}.")
