"""Streams test images through attacks, for every job that reports accuracy."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.attacks.adapter import attackable
from robustnas.attacks.base import Attack, Clean, Target
from robustnas.attacks.classes import CHECK_THE_MODEL, TRAIN_BETTER
from robustnas.attacks.evaluation import Evaluation, default_batch_size, strongest_examples
from robustnas.attacks.suites import applicable
from robustnas.core.errors import UsageError
from robustnas.core.isolation import seeded
from robustnas.core.progress import progress
from robustnas.core.seeds import digest
from robustnas.data.dataset import Indices, Split
from robustnas.evaluation.measuring import Batch, Measured, Measurer, pool_size
from robustnas.evaluation.records import BatchRecords
from robustnas.evaluation.summary import conclude
from robustnas.networks.frozen import Classifier
from robustnas.reports.examples import example_grid
from robustnas.runs.journal import Journal

Item = TypeVar("Item")
_EXAMPLES = 8
_EXAMPLE_ROWS = 20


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
    source: nn.Module | None = None,
) -> Evaluation:
    """Accuracy under each attack. Each batch is journalled, and only what the journal lacks is computed.

    `classes` names the labels, and `trained_here` chooses the advice for a model that is near chance.
    With a `source`, attacks that need gradients are made on it, and `model` is judged on their images.
    """
    usable, example = applicable(attacks, split.image_shape), split.subset(slice(1)).tensors(device)[0]
    basis = ""
    if journal is not None:
        weights = [weights_digest(each) for each in (model, source) if each is not None]
        basis = digest(weights, split.fingerprint(), seed)[:16]
    records = BatchRecords(journal, basis, usable, len(split))
    starts = records.cut(size, default_batch_size(split.image_shape, device))

    def read(start: int) -> Batch:
        images, labels = split.subset(slice(start, start + records.size)).tensors(device)
        return Batch(start, images, labels, records.known.get(start))

    with (
        attackable(model, example) as classifier,
        nullcontext() if source is None else attackable(source, example) as surrogate,
    ):
        measurer = Measurer(classifier, usable, seed, surrogate)
        pools = _groups(starts, pool_size(usable, records.size, device))
        with progress("Attacking", len(split), records.done(starts)) as advance:
            batches = records.map(
                starts, lambda missing: _measure(measurer, pools, read, missing, basis), advance
            )
    advice = TRAIN_BETTER if trained_here else CHECK_THE_MODEL
    return conclude(batches, attacks, split.image_shape, seed, classes, advice)


def _groups(items: Iterable[Item], count: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while group := list(itertools.islice(remaining, count)):
        yield group


def _measure(
    measurer: Measurer,
    pools: Iterable[list[int]],
    read: Callable[[int], Batch],
    missing: list[int],
    basis: str,
) -> Iterator[tuple[int, Measured]]:
    """A pool is always read whole, so that an interruption changes no figure."""
    indices = {start: index for index, start in enumerate(missing)}
    for pool in pools:
        if any(start in indices for start in pool):
            for start, measured in zip(pool, measurer.measure([read(start) for start in pool]), strict=True):
                if start in indices:
                    yield indices[start], replace(measured, basis=basis)


def evaluate_batches(
    model: nn.Module,
    batches: Iterable[tuple[Tensor, Tensor]],
    attacks: Mapping[str, Attack],
    seed: int,
    classes: Sequence[str] | None = None,
    total: int | None = None,
) -> Evaluation:
    """The same for batches that can be read only once. They are on the model's device already."""
    numbered = _numbered(batches)
    first = next(numbered, None)
    if first is None:
        raise UsageError("There are no images to evaluate.")
    shape, measured = tuple(first.images.shape[1:]), []
    usable = applicable(attacks, shape)
    pools = _groups(
        itertools.chain([first], numbered), pool_size(usable, len(first.images), first.images.device)
    )
    with (
        attackable(model, first.images[:1]) as classifier,
        progress("Attacking", total or 0, shown=total is not None) as advance,
    ):
        for pool in pools:
            for each in Measurer(classifier, usable, seed).measure(pool):
                measured.append(each)
                advance(len(each.clean))
    return conclude(measured, attacks, shape, seed, classes, CHECK_THE_MODEL)


def _numbered(batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[Batch]:
    start = 0
    for images, labels in batches:
        yield Batch(start, images, labels)
        start += len(images)


def draw_examples(
    model: nn.Module,
    split: Split,
    attacks: Mapping[str, Attack],
    classes: list[str],
    device: torch.device,
    seed: int,
    source: nn.Module | None = None,
) -> bytes:
    """A PNG grid of a few images, clean and under each attack, with their true and predicted classes."""
    images, labels = split.subset(_varied(split)).tensors(device)
    shown = [
        (name, a) for name, a in applicable(attacks, split.image_shape).items() if not isinstance(a, Clean)
    ]
    rows = {"clean": images}
    with (
        attackable(model, images) as classifier,
        nullcontext(classifier) if source is None else attackable(source, images) as surrogate,
        seeded(seed, device),
    ):
        for name, attack in shown[:: -(-len(shown) // _EXAMPLE_ROWS) or 1]:
            aimed_at = surrogate if attack.needs_gradient else classifier
            rows[name.removeprefix("corruption:name=")] = strongest_examples(
                Target(aimed_at, images, labels), attack, seed
            )
        predictions = {name: _predicted(classifier, row) for name, row in rows.items()}
    return example_grid(
        {name: row.cpu().numpy() for name, row in rows.items()}, predictions, labels.tolist(), classes
    )


def _varied(split: Split) -> Indices:
    """The first image of each class, then the second of each, and so on, since a split may be sorted."""
    order = np.argsort(split.labels, kind="stable")
    rank_in_class = np.empty_like(order)
    rank_in_class[order] = np.arange(len(order)) - np.searchsorted(split.labels[order], split.labels[order])
    return np.argsort(rank_in_class, kind="stable")[:_EXAMPLES]


@torch.no_grad()
def _predicted(classifier: Classifier, images: Tensor) -> list[int]:
    return classifier(images).argmax(dim=1).tolist()


def weights_digest(model: nn.Module) -> str:
    content = hashlib.sha256()
    tensors: Iterable[Tensor] = (*model.parameters(), *model.buffers())
    for tensor in tensors:
        content.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return content.hexdigest()[:16]
