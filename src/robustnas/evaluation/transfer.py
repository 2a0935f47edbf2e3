"""Attacks each model, and tests every model on the result: the ZCP paper's Table 2."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from robustnas.attacks.adapter import attackable, in_few_shapes
from robustnas.attacks.base import Attack, Target, is_correct
from robustnas.attacks.inspection import clearly_lower, inspect
from robustnas.attacks.running import clean_logits, default_batch_size, strongest_examples
from robustnas.core.devices import in_chunks
from robustnas.core.isolation import seeded
from robustnas.core.notices import collecting
from robustnas.core.progress import progress
from robustnas.core.results import Result
from robustnas.core.seeds import derive_seed
from robustnas.core.statistics import wilson_interval
from robustnas.data.dataset import Split
from robustnas.networks.frozen import Classifier
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, in_turn


@dataclass(frozen=True)
class TransferResult(Result):
    """How well each model withstands images that were made to fool each other one."""

    images: int
    attack: str
    accuracy: dict[str, dict[str, float]]
    """Source to target. An image counts if the target is right on it both clean and attacked."""
    intervals: dict[str, dict[str, tuple[float, float]]]
    clean: dict[str, float]
    settings: dict[str, Any] = field(default_factory=dict)
    """The attack's."""
    budget: str = ""
    """Its radius, for tables: `l∞ 8/255`."""
    image_shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Counts:
    """One batch."""

    correct: list[list[int]]
    """A row of each target's clean count, then a row for each source."""
    warnings: list[tuple[int, str]] = field(default_factory=list)
    """Each with the number of the source that it is about."""


@dataclass(frozen=True, kw_only=True)
class _BatchCounts(Counts):
    start: int
    size: int | None
    """That of every batch. None for the default on a CPU."""
    basis: str | None


class _Records(JournalledMap[int, _BatchCounts]):
    """Records of another `basis` are skipped."""

    def __init__(self, journal: Journal | None, basis: str, split: Split, device: torch.device) -> None:
        super().__init__(
            journal, _BatchCounts, lambda each: each.start if each.basis in (basis, None) else None
        )
        self._total, self.size = len(split), default_batch_size(split.image_shape, device)
        for each in self.known.values():  # a resume on another device keeps the batches
            self.size = each.size or default_batch_size(split.image_shape)

    def weight(self, item: int) -> int:
        return min(self.size, self._total - item)


def transfer_counts(
    models: Sequence[nn.Module],
    splits: Sequence[Split],
    attack: Attack,
    device: torch.device,
    seed: int,
    journal: Journal | None = None,
    basis: str = "",
) -> Counts:
    """`splits` hold the same images, each labelled for its model. `basis` names what the figures rest on."""
    records = _Records(journal, basis, splits[0], device)
    starts = range(0, len(splits[0]), records.size)
    with contextlib.ExitStack() as stack:
        classifiers, attacks, warnings = [], [], []
        for number, (model, split) in enumerate(zip(models, splits, strict=True)):
            images, labels = split.subset(slice(default_batch_size(split.image_shape))).tensors(device)
            with collecting(forward=False) as notices:
                found = inspect(
                    stack.enter_context(attackable(model, images[:1])), images, labels, seed, [attack]
                )
                attacks.append(found.adapted(attack))
            classifiers.append(in_few_shapes(found.model, device))
            warnings += [(number, text) for text in notices.warnings]
        advance = stack.enter_context(progress("Attacking", len(splits[0]), records.done(starts)))

        def measure(start: int) -> _BatchCounts:
            batch = [split.subset(slice(start, start + records.size)) for split in splits]

            def part_of_it(part: slice) -> Counts:
                targets = _targets(classifiers, [split.subset(part) for split in batch], device)
                return _count(targets, attacks, derive_seed(seed, start))

            counts = _joined(in_chunks(part_of_it, len(batch[0]), records.size))
            return _BatchCounts(**vars(counts), start=start, size=records.size, basis=basis)

        counts = _joined(records.map(starts, in_turn(measure), advance))
    return Counts(counts.correct, list(dict.fromkeys(warnings + counts.warnings)))


def _targets(classifiers: list[Classifier], parts: list[Split], device: torch.device) -> list[Target]:
    images = parts[0].tensors(device)[0]
    return [
        Target(classifier, images, torch.tensor(part.labels, device=device))
        for classifier, part in zip(classifiers, parts, strict=True)
    ]


def _count(targets: list[Target], attacks: list[Attack], seed: int) -> Counts:
    """`attacks` holds the attack as adapted to each model."""
    warnings: list[tuple[int, str]] = []
    with seeded(seed, targets[0].images.device):
        clean = [is_correct(clean_logits(t.model, t.images, t.labels), t.labels) for t in targets]
        rows = [clean]
        for number, (source, attack) in enumerate(zip(targets, attacks, strict=True)):
            with collecting(forward=False) as notices:
                attacked = strongest_examples(source, attack, seed)
                survived = [target.judged(attacked).survived for target in targets]
            rows.append([before & after for before, after in zip(clean, survived, strict=True)])
            warnings += [(number, text) for text in notices.warnings]
    return Counts([[int(flags.sum()) for flags in row] for row in rows], warnings)


def _joined(parts: Sequence[Counts]) -> Counts:
    warnings = dict.fromkeys((number, text) for part in parts for number, text in part.warnings)
    return Counts(np.sum([part.correct for part in parts], axis=0).tolist(), list(warnings))


def transfer_result(
    names: list[str], name: str, attack: Attack, counts: Counts, split: Split
) -> TransferResult:
    """`names` are the models', and `name` is the attack's."""
    total = len(split)
    clean, *rows = (dict(zip(names, row, strict=True)) for row in counts.correct)
    matrix = dict(zip(names, rows, strict=True))
    accuracy = {source: {target: n / total for target, n in row.items()} for source, row in matrix.items()}
    warnings = [
        f"Images made on {source} fool {target} more than its own, so the attack is too weak for {target}."
        for source in names
        for target in names
        if clearly_lower(accuracy[source][target], accuracy[target][target], total)
    ]
    warnings += [f"{names[number]}: {text}" for number, text in counts.warnings]
    return TransferResult(
        images=total,
        attack=name,
        accuracy=accuracy,
        intervals={
            source: {target: wilson_interval(n, total) for target, n in row.items()}
            for source, row in matrix.items()
        },
        clean={target: n / total for target, n in clean.items()},
        warnings=warnings,
        settings=attack.model_dump(mode="json"),
        budget=attack.budget_text(),
        image_shape=split.image_shape,
    )
