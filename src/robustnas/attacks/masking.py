"""Signs that attacks are failing for the wrong reason (Athalye et al., 2018; Croce and Hein, 2020)."""

from collections.abc import Iterator, Mapping

import torch

from robustnas.attacks.base import Attack, Target
from robustnas.attacks.norms import Fgsm, PgdLinf

OVERSTATED = "so the figures may overstate robustness"
_PROBED_IMAGES = 32
_CLEAR_GAP = 0.02


def model_warnings(target: Target) -> Iterator[str]:
    """Checks of the model itself, on a few images."""
    probe = target.at(target.images, slice(_PROBED_IMAGES))
    with torch.no_grad():
        first, second = probe.model(probe.images), probe.model(probe.images)
    if (first - second).abs().max() > 1e-4 * first.abs().max():
        yield f"The model is random: it gave two answers for one batch. Attacks assume not, {OVERSTATED}."
    if first.min() >= 0 and (first.sum(dim=1) - 1).abs().max() < 1e-4:
        yield f"The model seems to return probabilities, not logits, {OVERSTATED}. Remove its softmax."
    if not probe.clean_gradient().flatten(1).any(dim=1).all():
        yield f"Some images have a zero gradient, as when logits are huge or a layer blocks it, {OVERSTATED}."


def clearly_lower(first: float, second: float, images: int) -> bool:
    return second - first > max(_CLEAR_GAP, 1.5 / images)


def result_warnings(
    attacks: Mapping[str, Attack], accuracy: Mapping[str, float | None], images: int
) -> Iterator[str]:
    for single, fgsm in attacks.items():
        for iterated, pgd in attacks.items():
            one, many = accuracy[single], accuracy[iterated]
            comparable = (
                isinstance(fgsm, Fgsm) and isinstance(pgd, PgdLinf) and pgd.eps >= fgsm.eps and pgd.steps > 1
            )
            if comparable and one is not None and many is not None and clearly_lower(one, many, images):
                yield f"One step ({single}) beat many ({iterated}). Gradients may be masked, {OVERSTATED}."
