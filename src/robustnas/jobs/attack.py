"""Attacking a module on tensors, and measuring its accuracy under attack."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from robustnas.attacks.base import ATTACKS, Target
from robustnas.attacks.evaluation import (
    Evaluation,
    default_batch_size,
    strongest_examples,
)
from robustnas.attacks.suites import choose_attacks
from robustnas.core import limits
from robustnas.core.devices import in_chunks
from robustnas.core.errors import RobustnessWarning, check_range
from robustnas.core.isolation import check_batch, placement
from robustnas.core.seeds import derive_seed
from robustnas.evaluation.streaming import stream
from robustnas.networks.frozen import frozen


def attack(
    model: nn.Module, images: Tensor, labels: Tensor, attack: str = "pgd-linf", *, seed: int = 0
) -> Tensor:
    """Attacked images, shaped and placed like `images`. The model is left as it was found."""
    chosen = ATTACKS.create(attack)
    check_batch(images, labels)
    if not chosen.applies_to(images.shape[1]):
        message = (
            f"{attack} is not applicable to {images.shape[1]}-channel images, which come back unchanged."
        )
        warnings.warn(message, RobustnessWarning, stacklevel=2)
        return images.detach().clone()
    read = _tensor_reader(model, images, labels)
    with frozen(model, read(slice(1))[0]) as classifier:

        def attacked(part: slice) -> Tensor:
            return strongest_examples(
                Target(classifier, *read(part)), chosen, derive_seed(seed, part.start)
            ).to(images)

        return torch.cat(in_chunks(attacked, len(images), default_batch_size(images.shape[1:])))


def evaluate(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    attacks: str | Sequence[str] | None = None,
    *,
    suite: str | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Accuracy under each attack, by default those of the `quick` suite. Signs of masking also warn."""
    chosen = choose_attacks(attacks, suite)
    check_batch(images, labels)
    check_range("The batch size", batch_size, 1, limits.IMAGES)
    size = batch_size or default_batch_size(images.shape[1:])
    result = stream(model, _tensor_reader(model, images, labels), len(images), size, chosen, seed)
    for text in result.warnings:
        warnings.warn(text, RobustnessWarning, stacklevel=2)
    return result


def _tensor_reader(
    model: nn.Module, images: Tensor, labels: Tensor
) -> Callable[[slice], tuple[Tensor, Tensor]]:
    device, dtype = placement(model, images)
    return lambda part: (
        images[part].detach().to(device, dtype, copy=True),
        labels[part].to(device, torch.long, copy=True),
    )
