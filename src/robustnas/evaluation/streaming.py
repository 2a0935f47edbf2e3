"""Streams test images through attacks, for every command that reports accuracy."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.attacks.adapter import attackable
from robustnas.attacks.base import Attack
from robustnas.attacks.inspection import Inspection, inspect
from robustnas.attacks.running import default_batch_size
from robustnas.attacks.suites import applicable
from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import collecting, note, warn, with_notices
from robustnas.core.progress import progress
from robustnas.core.seeds import digest
from robustnas.core.statistics import from_bits
from robustnas.data.dataset import Split
from robustnas.evaluation.classes import CHECK_THE_MODEL, TRAIN_BETTER, Predictions
from robustnas.evaluation.loop import AttackLoop, Batch, Measured, groups_of, outcomes_of
from robustnas.evaluation.records import BatchRecords
from robustnas.evaluation.result import Evaluation
from robustnas.evaluation.summary import summarise
from robustnas.runs.journal import Journal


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
    With a `source`, attacks that need gradients are made on it, and `model` is tested on their images.
    """
    first = Batch(0, *split.subset(slice(size or default_batch_size(split.image_shape))).tensors(device))
    with _adapted_loop(model, first, attacks, seed, source) as (loop, inspection):
        basis = ""
        if journal is not None:
            weights = [weights_digest(each) for each in (model, source) if each is not None]
            adapted = ["adapted"] if inspection.changes_attacks else []
            basis = digest(weights, split.fingerprint(), seed, *adapted)[:16]
        records = BatchRecords(journal, basis, loop.attacks, len(split))
        starts = records.cut(size, default_batch_size(split.image_shape, device))
        pooled = loop.pool_size(records.size, device)

        def read(start: int) -> Batch:
            images, labels = split.subset(slice(start, start + records.size)).tensors(device)
            return Batch(start, images, labels, records.known.get(start))

        def measure(missing: list[int]) -> Iterator[tuple[int, Measured]]:
            indices = {start: index for index, start in enumerate(missing)}
            # A pool is always read whole, so that an interruption changes no figure.
            needed = (start for pool in groups_of(starts, pooled) if indices.keys() & pool for start in pool)
            for each in loop.run(map(read, needed), pooled):
                if each.start in indices:
                    yield indices[each.start], replace(each, basis=basis)

        with progress("Attacking", len(split), records.done(starts)) as advance:
            batches = records.map(starts, measure, advance)
        advice = TRAIN_BETTER if trained_here else CHECK_THE_MODEL
        return _conclude(batches, loop, inspection, attacks, classes, advice)


def evaluate_batches(
    model: nn.Module,
    batches: Iterable[tuple[Tensor, Tensor]],
    attacks: Mapping[str, Attack],
    seed: int,
    classes: Sequence[str] | None = None,
    total: int | None = None,
) -> Evaluation:
    """The same for batches that can be read only once. They are on the model's device already."""
    numbered = numbered_batches(batches)
    first = next(numbered, None)
    if first is None:
        raise UsageError("There are no images to evaluate.")
    with _adapted_loop(model, first, attacks, seed) as (loop, inspection):
        pooled, measured = loop.pool_size(len(first.images), first.images.device), []
        with progress("Attacking", total or 0, shown=total is not None) as advance:
            for each in loop.run(itertools.chain([first], numbered), pooled):
                measured.append(each)
                advance(len(each.clean))
        return _conclude(measured, loop, inspection, attacks, classes, CHECK_THE_MODEL)


def numbered_batches(batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[Batch]:
    start = 0
    for images, labels in batches:
        yield Batch(start, images, labels)
        start += len(images)


@contextmanager
def _adapted_loop(
    model: nn.Module, first: Batch, attacks: Mapping[str, Attack], seed: int, source: nn.Module | None = None
) -> Iterator[tuple[AttackLoop, Inspection]]:
    """The loop, and what is known about the model whose gradients it follows. Notices are collected."""
    usable, example = applicable(attacks, first.images.shape[1:]), first.images[:1]
    with (
        collecting(forward=False),
        attackable(model, example) as classifier,
        nullcontext() if source is None else attackable(source, example) as surrogate,
    ):
        own = inspect(classifier, first.images, first.labels, seed, usable.values())
        aimed_at = (
            own
            if surrogate is None
            else inspect(surrogate, first.images, first.labels, seed, usable.values())
        )
        adapted = {name: (aimed_at if a.needs_gradient else own).adapted(a) for name, a in usable.items()}
        made_on = None if surrogate is None else aimed_at.model
        yield AttackLoop(own.model, adapted, seed, made_on, is_random=own.is_random), aimed_at


def _conclude(
    batches: Sequence[Measured],
    loop: AttackLoop,
    inspection: Inspection,
    attacks: Mapping[str, Attack],
    classes: Sequence[str] | None,
    advice: str,
) -> Evaluation:
    """`advice` is for a model that is near chance."""
    image_shape, attacks = inspection.image_shape, {**attacks, **loop.attacks}
    for record in (batch.verdicts[name] for batch in batches for name in loop.attacks):
        note(*record.notes)
        warn(*record.warnings)
    reasons = {name: why for name, each in attacks.items() if (why := each.why_not_applicable(image_shape))}
    for why in dict.fromkeys(reasons.values()):
        note(f"Not applicable, since {why}: {format_list((n for n in reasons if reasons[n] == why), 2)}.")
    labels = np.concatenate([batch.labels for batch in batches])
    predicted = np.concatenate([batch.predicted for batch in batches])
    predictions = Predictions(labels, predicted, batches[0].outputs, classes)
    warn(*predictions.warnings(advice))
    outcomes = outcomes_of(batches, loop.attacks)
    survived = np.all([from_bits(bits) for bits in outcomes.values()], axis=0)
    unsound = inspection.why_unsound(list(loop.attacks.values()), any_survived=survived.any())
    return with_notices(summarise(outcomes, predictions, attacks, reasons, image_shape, loop.seed, unsound))


def weights_digest(model: nn.Module) -> str:
    content = hashlib.sha256()
    tensors: Iterable[Tensor] = (*model.parameters(), *model.buffers())
    for tensor in tensors:
        content.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return content.hexdigest()[:16]
