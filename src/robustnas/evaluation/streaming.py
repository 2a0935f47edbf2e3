"""Streams test images through attacks, for every job that reports accuracy."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.attacks.base import Attack, Clean, Target
from robustnas.attacks.classes import CHECK_THE_MODEL, TRAIN_BETTER, Predictions
from robustnas.attacks.evaluation import (
    Evaluation,
    Survival,
    default_batch_size,
    strongest_examples,
    summarise,
    survival,
    with_class_figures,
)
from robustnas.core import limits
from robustnas.core.errors import check_range
from robustnas.core.progress import progress
from robustnas.core.seeds import derive_seed
from robustnas.data.dataset import Split
from robustnas.networks.frozen import Classifier, frozen
from robustnas.reports.examples import example_grid
from robustnas.runs.journal import Journal

_EXAMPLES = 8


def stream(
    model: nn.Module,
    read: Callable[[slice], tuple[Tensor, Tensor]],
    total: int,
    size: int,
    attacks: Mapping[str, Attack],
    seed: int,
    journal: Journal | None = None,
    *,
    classes: Sequence[str] | None = None,
    trained_here: bool = False,
) -> Evaluation:
    """One batch is on the device at a time, and each is journalled as it finishes."""
    done = {
        r["start"]: [Survival(**part) for part in r["parts"]] for r in (journal.records() if journal else ())
    }
    example, truth, predicted = read(slice(1))[0], [], []
    with (
        frozen(model, example) as classifier,
        progress("Attacking", total, min(len(done) * size, total)) as advance,
    ):
        for start in range(0, total, size):
            images, labels = read(slice(start, start + size))
            if start not in done:
                done[start] = survival(
                    classifier, images, labels, attacks, derive_seed(seed, start), inspect=not start
                )
                if journal:
                    journal.append({"start": start, "parts": done[start]})
                advance(len(images))
            answers = done[start]
            if not answers[0].predicted:  # older journals lack them
                answers = survival(classifier, images, labels, {}, derive_seed(seed, start))
            truth += labels.tolist()
            predicted += [label for part in answers for label in part.predicted]
    result = summarise([part for start in sorted(done) for part in done[start]], attacks, seed)
    return with_class_figures(
        replace(result, image_shape=tuple(example.shape[1:])),
        Predictions(np.array(truth), np.array(predicted), answers[0].outputs, classes),
        TRAIN_BETTER if trained_here else CHECK_THE_MODEL,
    )


def evaluate_split(
    model: nn.Module,
    split: Split,
    attacks: Mapping[str, Attack],
    device: torch.device,
    seed: int,
    journal: Journal | None = None,
    size: int | None = None,
    *,
    classes: Sequence[str] | None = None,
    trained_here: bool = False,
) -> Evaluation:
    """`classes` names the labels. `trained_here` chooses the advice for a model that is near chance."""
    size = size or default_batch_size(split.image_shape)
    return stream(
        model,
        lambda part: split.subset(part).tensors(device),
        len(split),
        size,
        attacks,
        seed,
        journal,
        classes=classes,
        trained_here=trained_here,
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
    check_range("The number of images", count, 1, limits.IMAGES)
    part = split.subset(slice(count))
    covered, possible = len(np.unique(part.labels)), min(len(np.unique(split.labels)), len(part) // 2)
    lopsided = f"The first {len(part)} test images cover only {covered} classes, as if sorted. Use them all."
    return part, [lopsided] * (covered <= possible // 2)
