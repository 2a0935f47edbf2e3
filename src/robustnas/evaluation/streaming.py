"""Streams test images through attacks, for every job that reports accuracy."""

import hashlib
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.attacks.base import Attack, Clean, Target
from robustnas.attacks.evaluation import (
    Evaluation,
    Survival,
    default_batch_size,
    strongest_examples,
    summarise,
    survival,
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
) -> Evaluation:
    """One batch is on the device at a time, and each is journalled as it finishes."""
    done = {
        r["start"]: [Survival(**part) for part in r["parts"]] for r in (journal.records() if journal else ())
    }
    with (
        frozen(model, read(slice(1))[0]) as classifier,
        progress("Attacking", total, min(len(done) * size, total)) as advance,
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
) -> Evaluation:
    size = size or default_batch_size(split.image_shape)
    return stream(
        model, lambda part: split.subset(part).tensors(device), len(split), size, attacks, seed, journal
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
