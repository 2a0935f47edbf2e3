"""Attacking a module on tensors, and measuring its accuracy under attack."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
import torch.utils.data
from torch import Tensor, nn
from torch.utils.data import DataLoader

from robustnas.attacks.adapter import attackable, in_few_shapes, like_original, working_copy
from robustnas.attacks.base import ATTACKS, Attack, Target
from robustnas.attacks.inspection import inspect
from robustnas.attacks.running import default_batch_size, strongest_examples
from robustnas.attacks.suites import AttackList, attack_name
from robustnas.core import limits
from robustnas.core.devices import in_chunks
from robustnas.core.errors import RobustnessWarning, UsageError, check_range
from robustnas.core.isolation import check_batch, placement, seeded
from robustnas.core.notices import collecting, with_notices
from robustnas.core.seeds import derive_seed
from robustnas.data.batches import class_names_of, image_count, labelled_batches
from robustnas.data.dataset import Dataset, Split
from robustnas.evaluation.classes import check_names_cover
from robustnas.evaluation.result import Evaluation
from robustnas.evaluation.streaming import evaluate_batches
from robustnas.models.labels import output_of_each_class
from robustnas.models.model import card_of
from robustnas.pipelines.final_attacks import saved_model_attacks

Labelled = Split | DataLoader[Any] | torch.utils.data.Dataset[Any]
_LEAST_BATCH = 8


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
        The attacked images, with the shape, type and device of `images`. The attack adapts to a random
        model and to blocked gradients. Where it cannot, it gives a `RobustnessWarning`.

    Example:
        >>> adversarial = robustnas.attack(model, images, labels, "pgd-linf:eps=8/255:steps=20")
    """
    chosen = ATTACKS.create(attack)
    check_batch(images, labels)
    if reason := chosen.why_not_applicable(images.shape[1:]):
        _warn([f"{attack_name(attack)} is not applicable, since {reason}. The images come back unchanged."])
        return images.detach().clone()
    size = default_batch_size(images.shape[1:], placement(model, images)[0])
    first = working_copy(model, images[:size], labels[:size])
    with collecting(forward=False) as notices, attackable(model, first[0][:1]) as classifier:
        found = inspect(classifier, *first, seed, [chosen])
        aimed_at, adapted = in_few_shapes(found.model, first[0].device), found.adapted(chosen)

        def attacked(part: slice) -> Tensor:
            target = Target(aimed_at, *working_copy(model, images[part], labels[part]), batch_size=size)
            return like_original(
                strongest_examples(target, adapted, derive_seed(seed, part.start)), images[part]
            )

        result = torch.cat(in_chunks(attacked, len(images), size))
    _warn(notices.warnings)
    return result


def evaluate(
    model: nn.Module,
    images: Tensor | Labelled,
    labels: Tensor | None = None,
    attacks: AttackList | None = None,
    *,
    suite: str | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    eps: float | str | None = None,
    classes: Sequence[str] | None = None,
) -> Evaluation:
    """Measure accuracy under attack. The model and the tensors are left as they were found.

    Args:
        model: Any module from N×C×H×W images in [0, 1] to logits, which may be in a tuple, dict or object.
        images: Floats in [0, 1]. Or a DataLoader, a torch Dataset or a split of `load_data`, which bring
            their own labels and are read one batch at a time.
        labels: The true class of each image, if `images` is a tensor.
        attacks: Names with optional settings, or `Attack` objects. A dict also names them in the result.
        suite: A named list, in place of `attacks`. The default is `quick`.
        batch_size: Images on the device at once. The default suits their size and the device.
        seed: For random starts, and for a loader that shuffles. The default is the training's, or 0.
        eps: The radius of the suite, or of each l∞ attack that states none. The default is the
            radius that a model from `robustnas.load` was trained at, or else 8/255.
        classes: The name of each label, in order. The default is the data's `classes`, or the numbers.
            If the model has `classes` too, the two are matched by name.

    Returns:
        The robust accuracy as `worst_case`, and accuracy by attack and by class.
        Each of its `warnings` is also given as a `RobustnessWarning`.

    Example:
        >>> result = robustnas.evaluate(model, images, labels, ["clean", "pgd-linf:eps=4/255"])
        >>> result.accuracy["clean"], result.per_class["clean"]
        >>> robustnas.evaluate(model, loader, suite="whitebox").worst_case
    """
    check_range("The batch size", batch_size, 1, limits.IMAGES)
    device = placement(model, images if isinstance(images, Tensor) else torch.empty(0))[0]
    training = card.training if (card := card_of(model)) else {}
    chosen = saved_model_attacks(training, eps, attacks, suite)
    seed = training.get("seed", 0) if seed is None else seed
    with seeded(seed, device), collecting(forward=False):
        batches: Iterable[tuple[Tensor, Tensor]]
        if _is_labelled(images):
            if labels is not None:
                raise UsageError("This data has its own labels. Give the attacks by name: attacks=[...].")
            batches, total = _batches_of(images, batch_size, device), image_count(images)
            classes = class_names_of(images) if classes is None else classes
        else:
            if labels is None:
                raise UsageError("Give labels with the images, or a DataLoader or a Dataset that has both.")
            pixels = cast(Tensor, images)
            check_batch(pixels, labels)
            size, total = batch_size or default_batch_size(pixels.shape[1:], device), len(pixels)
            batches = zip(pixels.split(size), labels.split(size), strict=True)
        if own := class_names_of(model):
            batches, classes = _in_models_order(batches, own, classes)
        on_device = (working_copy(model, *batch) for batch in batches)
        result = with_notices(evaluate_batches(model, on_device, chosen, seed, classes, total))
    _warn(result.warnings)
    return result


def _in_models_order(
    batches: Iterable[tuple[Tensor, Tensor]], own: list[str], theirs: Sequence[str] | None
) -> tuple[Iterable[tuple[Tensor, Tensor]], Sequence[str] | None]:
    """The batches with labels numbered as the model numbers its classes, and the names in that order."""
    if theirs is None:
        return batches, None
    outputs, names = output_of_each_class(own, list(map(str, theirs)), "the data")

    def renumbered(labels: Tensor) -> Tensor:
        check_names_cover(int(labels.max()), len(outputs))
        return torch.tensor(outputs, device=labels.device)[labels.long()]

    return ((images, renumbered(labels)) for images, labels in batches), names


def _is_labelled(images: object) -> bool:
    if isinstance(images, Dataset):
        raise UsageError("Give one split of the data set, such as data.test.")
    if isinstance(images, list | tuple):
        return bool(images) and isinstance(images[0], tuple | dict)  # such as list(dataset)
    is_readable = isinstance(images, Split | Iterable) or hasattr(images, "__getitem__")
    return is_readable and not isinstance(images, Tensor | np.ndarray | str)


def _batches_of(data: object, size: int | None, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Data may be readable only once, so small batches are joined once the first has shown its shape."""
    small = labelled_batches(data, size or _LEAST_BATCH)
    for first in small:
        check_batch(*first)
        more = 0 if size else default_batch_size(first[0].shape[1:], device) // _LEAST_BATCH - 1
        pieces = [first, *itertools.islice(small, more)]
        images, labels = (torch.cat(parts) for parts in zip(*pieces, strict=True))
        check_batch(images, labels)
        yield images, labels


def _warn(texts: Iterable[str]) -> None:
    for text in dict.fromkeys(texts):
        warnings.warn(text, RobustnessWarning, stacklevel=3)
