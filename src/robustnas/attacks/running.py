"""Runs one attack on one batch: seeded, and at full strength whatever the size of the logits."""

from dataclasses import replace

import torch
from torch import Tensor

from robustnas.attacks.base import Attack, Attacked, Target, is_correct, per_image
from robustnas.attacks.gradient import GradientAttack
from robustnas.attacks.scaling import rescaled_for
from robustnas.core.errors import MeasurementError
from robustnas.core.isolation import seeded
from robustnas.core.seeds import derive_seed
from robustnas.networks.frozen import Classifier
from robustnas.networks.logits import check_logits


def default_batch_size(image_shape: tuple[int, ...], device: torch.device | None = None) -> int:
    """On a GPU it doubles with the memory, from 16 GiB on. A batch that does not fit is halved later."""
    size = max(8, min(128, 128 * 64 * 64 // (image_shape[1] * image_shape[2])))
    if device is None or device.type != "cuda":
        return size
    gibibytes = torch.cuda.get_device_properties(device).total_memory / 2**30
    # Cards report a little less than their nominal size.
    return size * max(factor for factor in (1, 2, 4, 8) if factor == 1 or gibibytes >= 7 * factor)


def clean_logits(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    with torch.no_grad():
        logits = check_logits(model(images), labels)
    if not logits.isfinite().all():
        raise MeasurementError(
            "The model's logits on clean images are not finite. Check its weights and its input."
        )
    return logits


def attack_seed(seed: int, attack: Attack) -> int:
    """By kind, not by settings or spelling, so that attacks which differ in one setting start alike."""
    return derive_seed(seed, type(attack).__name__)


def run_attack(attack: Attack, target: Target, logits: Tensor, seed: int) -> Attacked:
    """`logits` are the target's clean ones."""
    if isinstance(attack, GradientAttack):
        target = rescaled_for(target, logits, attack.logit_range())
    with seeded(attack_seed(seed, attack), target.images.device):
        return attack.run(target)


def strongest_examples(target: Target, attack: Attack, seed: int) -> Tensor:
    """Every image fully attacked. One that was ever misclassified, clean included, comes back so."""
    with seeded(seed, target.images.device):
        logits = clean_logits(target.model, target.images, target.labels)
    images, survived = run_attack(attack, replace(target, keep="worst"), logits, seed)
    if not attack.is_adversarial:
        return images
    corrected = survived & ~is_correct(logits, target.labels)
    return torch.where(per_image(corrected, images), target.images, images)
