"""Attacking a module on tensors, and measuring its accuracy under attack."""

import warnings
from collections.abc import Iterable, Sequence

import torch
import torch.utils.data
from torch import Tensor, nn

from robustnas.attacks.adapter import attackable, like_original, working_copy
from robustnas.attacks.base import ATTACKS, Attack, Target
from robustnas.attacks.evaluation import Evaluation, default_batch_size, strongest_examples
from robustnas.attacks.masking import Inspection
from robustnas.attacks.suites import AttackList, attack_name, choose_attacks
from robustnas.core import limits
from robustnas.core.devices import in_chunks
from robustnas.core.errors import RobustnessWarning, check_range
from robustnas.core.isolation import check_batch, placement, seeded
from robustnas.core.seeds import derive_seed
from robustnas.evaluation.streaming import evaluate_batches


def attack(
    model: nn.Module, images: Tensor, labels: Tensor, attack: str | Attack = "pgd-linf", *, seed: int = 0
) -> Tensor:
    """Attack images. The model and the tensors are left as they were found.

    Args:
        model: Any module from N×C×H×W images in [0, 1] to logits, which may be in a tuple, dict or object.
        images: Floats in [0, 1], in any precision or memory layout.
        labels: The true class of each image.
        attack: A name with optional settings, or an `Attack` object.
        seed: For random starts.

    Returns:
        The attacked images, with the shape, type and device of `images`. Signs that the attack cannot
        work on this model, such as blocked gradients, give a `RobustnessWarning`.

    Example:
        >>> adversarial = robustnas.attack(model, images, labels, "pgd-linf:eps=8/255:steps=20")
    """
    chosen = ATTACKS.create(attack)
    check_batch(images, labels)
    if reason := chosen.why_not_applicable(images.shape[1:]):
        _warn([f"{attack_name(attack)} is not applicable, since {reason}. The images come back unchanged."])
        return images.detach().clone()
    example = working_copy(model, images[:1], labels[:1])[0]
    found: list[str] = []
    with attackable(model, example) as classifier:

        def attacked(part: slice) -> Tensor:
            target = Target(classifier, *working_copy(model, images[part], labels[part]), warnings=found)
            examples = strongest_examples(target, chosen, derive_seed(seed, part.start))
            if part.start == 0:
                with seeded(seed, example.device):
                    found.extend(Inspection(target).warnings(chosen))
            return like_original(examples, images[part])

        size = default_batch_size(images.shape[1:], example.device)
        result = torch.cat(in_chunks(attacked, len(images), size))
    _warn(found)
    return result


def evaluate(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    attacks: AttackList | None = None,
    *,
    suite: str | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    eps: float | None = None,
    classes: Sequence[str] | None = None,
) -> Evaluation:
    """Accuracy under each attack, by default those of the `quick` suite. Signs of masking also warn."""
    chosen = choose_attacks(attacks, suite, eps=eps, eps_must_act=True)
    check_batch(images, labels)
    check_range("The batch size", batch_size, 1, limits.IMAGES)
    size = batch_size or default_batch_size(images.shape[1:], placement(model, images)[0])
    batches = (
        working_copy(model, *pair) for pair in zip(images.split(size), labels.split(size), strict=True)
    )
    result = evaluate_batches(model, batches, chosen, seed, classes, len(images))
    _warn(result.warnings)
    return result


def _warn(texts: Iterable[str]) -> None:
    for text in dict.fromkeys(texts):
        warnings.warn(text, RobustnessWarning, stacklevel=3)
