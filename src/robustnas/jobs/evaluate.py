"""Attacking a model, and measuring its accuracy under attack."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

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
from robustnas.core.files import write_atomically
from robustnas.core.isolation import check_batch, placement
from robustnas.core.seeds import derive_seed
from robustnas.data.loading import DEFAULT_DATA, Data
from robustnas.evaluation.streaming import draw_examples, evaluate_split, first_images, stream, weights_digest
from robustnas.execution.resources import Resources
from robustnas.models.sources import Channels, ModelSource, labelled_for, open_models
from robustnas.networks.frozen import frozen
from robustnas.runs.folder import EXAMPLES, open_run
from robustnas.runs.journal import Journal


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


def evaluate_saved(
    model: str | Path,
    attacks: str | Sequence[str] | None = None,
    *,
    suite: str | None = None,
    data: Data = DEFAULT_DATA,
    images: int | None = None,
    weights: str | Path | None = None,
    mean: Channels = None,
    std: Channels = None,
    save_examples: str | Path | None = None,
    batch_size: int | None = None,
    image_size: int | str | None = None,
    cells: int | None = None,
    channels: int | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
) -> Evaluation:
    """The `evaluate` command: attack MODEL on the first `images` test images."""
    chosen = choose_attacks(attacks, suite)
    check_range("The batch size", batch_size, 1, limits.IMAGES)
    with Resources(device, workers).here() as place:
        (loaded,), dataset = open_models(
            [ModelSource(model, weights, mean, std, cells, channels)], data, image_size, place
        )
        split, cautions = first_images(labelled_for(loaded, dataset), images)
        settings = {
            "model": weights_digest(loaded.module),
            "images": split.fingerprint(),
            "attacks": list(chosen.items()),
            "batch_size": batch_size or default_batch_size(split.image_shape),
            "seed": seed,
        }
        with open_run(out, "evaluate", settings) as folder:
            result = evaluate_split(
                loaded.module, split, chosen, place, seed, Journal(folder.path), batch_size
            )
            result = replace(result, warnings=[*result.warnings, *cautions])
            folder.save_result(result)
            if save_examples is not None:
                picture = draw_examples(
                    loaded.module, split, chosen, loaded.classes or dataset.classes, place, seed
                )
                for path in (Path(save_examples), folder.path / EXAMPLES):
                    write_atomically(path, picture)
    return result
