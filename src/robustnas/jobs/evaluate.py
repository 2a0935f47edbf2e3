"""Attacking a model, and measuring its accuracy under attack."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.attacks.base import ATTACKS, Attack, Clean, Target
from robustnas.attacks.evaluation import (
    Evaluation,
    Survival,
    default_batch_size,
    strongest_examples,
    summarise,
    survival,
)
from robustnas.attacks.suites import choose_attacks
from robustnas.core.borrowing import check_batch, placement
from robustnas.core.devices import in_chunks
from robustnas.core.errors import RobustnessWarning, check_range
from robustnas.core.files import write_atomically
from robustnas.core.progress import progress
from robustnas.core.seeds import derive_seed
from robustnas.data.dataset import Split
from robustnas.data.loading import DEFAULT_DATA, Data
from robustnas.execution.resources import Resources
from robustnas.jobs.models import Channels, ModelSource, labelled_for, open_models
from robustnas.networks.frozen import Classifier, frozen
from robustnas.reports.examples import example_grid
from robustnas.runs.folder import EXAMPLES, open_run
from robustnas.runs.journal import Journal

_EXAMPLES = 8
_MOST_IMAGES = 10**9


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
    check_range("The batch size", batch_size, 1, _MOST_IMAGES)
    size = batch_size or default_batch_size(images.shape[1:])
    result = _stream(model, _tensor_reader(model, images, labels), len(images), size, chosen, seed)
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


def _stream(
    model: nn.Module,
    read: Callable[[slice], tuple[Tensor, Tensor]],
    total: int,
    size: int,
    attacks: Mapping[str, Attack],
    seed: int,
    journal: Journal | None = None,
    label: str | None = "Attacking",
) -> Evaluation:
    """One batch is on the device at a time, and each is journalled as it finishes."""
    done = {
        r["start"]: [Survival(**part) for part in r["parts"]] for r in (journal.records() if journal else ())
    }
    with (
        frozen(model, read(slice(1))[0]) as classifier,
        progress(label or "", total, min(len(done) * size, total), shown=bool(label)) as advance,
    ):
        for start in range(0, total, size):
            if start not in done:
                images, labels = read(slice(start, start + size))
                done[start] = survival(
                    classifier, images, labels, attacks, derive_seed(seed, start), inspect=not start
                )
                if journal:
                    journal.append({"start": start, "parts": done[start]})
                advance(len(images))
    return summarise([part for start in sorted(done) for part in done[start]], attacks, seed)


def evaluate_split(
    model: nn.Module,
    split: Split,
    attacks: Mapping[str, Attack],
    device: torch.device,
    seed: int,
    journal: Journal | None = None,
    size: int | None = None,
    label: str | None = "Attacking",
) -> Evaluation:
    size = size or default_batch_size(split.image_shape)
    return _stream(
        model,
        lambda part: split.subset(part).tensors(device),
        len(split),
        size,
        attacks,
        seed,
        journal,
        label,
    )


def draw_examples(
    model: nn.Module,
    split: Split,
    attacks: Mapping[str, Attack],
    classes: list[str],
    device: torch.device,
    seed: int,
) -> bytes:
    """A PNG grid of the first images, clean and under each attack, with the predicted classes."""
    images, labels = split.subset(slice(_EXAMPLES)).tensors(device)
    usable = {
        name: a for name, a in attacks.items() if a.applies_to(images.shape[1]) and not isinstance(a, Clean)
    }
    with frozen(model, images) as classifier:
        rows = {"clean": images} | {
            name: strongest_examples(Target(classifier, images, labels), a, seed)
            for name, a in usable.items()
        }
        predictions = {name: _predicted(classifier, row) for name, row in rows.items()}
    return example_grid(
        {name: row.cpu().numpy() for name, row in rows.items()}, predictions, labels.tolist(), classes
    )


@torch.no_grad()
def _predicted(classifier: Classifier, images: Tensor) -> list[int]:
    return classifier(images).argmax(dim=1).tolist()


def weights_digest(model: nn.Module) -> str:
    content = hashlib.sha256()
    tensors: Iterable[Tensor] = (*model.parameters(), *model.buffers())
    for tensor in tensors:
        content.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return content.hexdigest()[:16]


def first_images(split: Split, count: int | None) -> tuple[Split, list[str]]:
    """The first `count` images, with a warning if they miss most of the classes."""
    check_range("The number of images", count, 1, _MOST_IMAGES)
    part = split.subset(slice(count))
    covered, possible = len(np.unique(part.labels)), min(len(np.unique(split.labels)), len(part) // 2)
    lopsided = f"The first {len(part)} test images cover only {covered} classes, as if sorted. Use them all."
    return part, [lopsided] * (covered <= possible // 2)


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
    check_range("The batch size", batch_size, 1, _MOST_IMAGES)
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
