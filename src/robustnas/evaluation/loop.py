"""The one loop that puts batches through attacks, and records what happened to each image."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from robustnas.attacks.adapter import in_few_shapes
from robustnas.attacks.base import Attack, Clean, Target, is_correct
from robustnas.attacks.running import clean_logits, run_attack, strongest_examples
from robustnas.attacks.suites import applicable
from robustnas.core.devices import in_chunks
from robustnas.core.isolation import seeded
from robustnas.core.notices import collecting
from robustnas.core.seeds import derive_seed
from robustnas.core.statistics import Flags, from_bits, to_bits
from robustnas.networks.frozen import Classifier

Item = TypeVar("Item")
_POOLED_BATCHES = 8
_POOLED_IMAGES_ON_CPU = 256


@dataclass(frozen=True)
class AttackRecord:
    """One attack on one batch."""

    survived: str
    """A 1 for each image that is still classified correctly."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Measured:
    """One batch, as a journal stores it."""

    start: int
    basis: str | None
    """A digest of the weights, the images and the seed. None if it is not known."""
    clean: str
    labels: list[int]
    predicted: list[int]
    outputs: int
    verdicts: dict[str, AttackRecord]
    """By the attack's name."""


@dataclass(frozen=True)
class Batch:
    start: int
    """Its position among the batches, from which its seed comes."""
    images: Tensor
    labels: Tensor
    known: Measured | None = None
    """What a journal already has for it."""


def groups_of(items: Iterable[Item], count: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while group := list(itertools.islice(remaining, count)):
        yield group


class _Classified:
    """Images after their clean pass."""

    def __init__(self, whole: Target, logits: Tensor, seed: int) -> None:
        self.whole, self.logits, self.seed = whole, logits, seed
        self.correct = is_correct(logits, whole.labels)
        self.restrict_to(self.correct)

    def restrict_to(self, rows: Tensor) -> None:
        """Choose the images that adversarial attacks get. They share one target, and its clean gradient."""
        self.rows, self.target = rows, self.whole.at(self.whole.images, rows)

    @classmethod
    def joined(cls, parts: Sequence["_Classified"]) -> "_Classified":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((each.whole.images, each.whole.labels, each.logits) for each in parts), strict=True)
        images, labels, logits = map(torch.cat, columns)
        return cls(replace(parts[0].whole.at(images), labels=labels), logits, parts[0].seed)


@dataclass(frozen=True)
class AttackLoop:
    model: Classifier
    attacks: Mapping[str, Attack]
    """They must apply to the images."""
    seed: int
    source: Classifier | None = None
    """If given, attacks that need gradients are made on it, and `model` is tested on their images."""
    cascade: bool = False
    """If so, an attack gets only the images that survived those before it."""
    is_random: bool = False
    """If so, one new draw tests the images of every attack, or each would be another chance to fail."""

    def pool_size(self, size: int, device: torch.device) -> int:
        """How many batches to run together. A CPU gains little, and would lose hours to an interruption."""
        if self.is_random or not any(attack.pools_survivors for attack in self.attacks.values()):
            return 1
        return max(1, _POOLED_IMAGES_ON_CPU // size) if device.type == "cpu" else _POOLED_BATCHES

    def run(self, batches: Iterable[Batch], pooled: int = 1) -> Iterator[Measured]:
        """For each batch, the records that it lacks. An attack that pools survivors gets `pooled` at once."""
        for pool in groups_of(batches, pooled):
            yield from self._measure(pool)

    def _measure(self, pool: list[Batch]) -> Iterator[Measured]:
        classified = [self._classify(batch) for batch in pool]
        ends = list(itertools.accumulate(len(batch.images) for batch in pool))
        pooled: dict[str, AttackRecord] = {}
        for batch, each, end in zip(pool, classified, ends, strict=True):
            clean, records = _bits(each.correct), {}
            # Earlier records hold only if the same images are correct when clean.
            known = batch.known.verdicts if batch.known and batch.known.clean == clean else {}
            for name, attack in self.attacks.items():
                if name in known:
                    continue
                if isinstance(attack, Clean):
                    records[name] = AttackRecord(clean)
                elif attack.pools_survivors and self.source is None:
                    if name not in pooled:
                        pooled[name] = self._attack(attack, _Classified.joined(classified))
                    own = pooled[name].survived[end - len(clean) : end]
                    records[name] = replace(pooled[name], survived=own)
                else:
                    records[name] = self._attack(attack, each)
            labels, predicted = batch.labels.tolist(), each.logits.argmax(dim=1).tolist()
            yield Measured(batch.start, None, clean, labels, predicted, each.logits.shape[1], records)

    def _classify(self, batch: Batch) -> _Classified:
        images, labels, seed = batch.images, batch.labels, derive_seed(self.seed, batch.start)
        model, count = in_few_shapes(self.model, images.device), len(images)
        with seeded(seed, images.device):
            parts = in_chunks(lambda part: clean_logits(model, images[part], labels[part]), count, count)
        return _Classified(Target(model, images, labels, batch_size=count), torch.cat(parts), seed)

    def _attack(self, attack: Attack, batch: _Classified) -> AttackRecord:
        rows, target = (batch.rows, batch.target) if attack.is_adversarial else (slice(None), batch.whole)
        survived, count, device = torch.zeros_like(batch.correct), len(target.images), target.images.device

        def survivors(part: slice) -> Tensor:
            chunk = target if part == slice(0, count) else target.at(target.images, part)
            if self.source is not None and attack.needs_gradient:
                surrogate = replace(chunk.at(chunk.images), model=in_few_shapes(self.source, device))
                images = strongest_examples(surrogate, attack, batch.seed)
            else:
                images, flags = run_attack(attack, chunk, batch.logits[rows][part], batch.seed)
                if not (self.is_random and attack.is_adversarial):
                    return flags
            with seeded(derive_seed(batch.seed, "test"), device):
                return chunk.judged(images).survived

        with collecting(forward=False) as notices:
            if count:
                survived[rows] = torch.cat(in_chunks(survivors, count, count))
        if self.cascade:
            batch.restrict_to(survived & batch.rows)
        return AttackRecord(_bits(survived), notices.notes, notices.warnings)


def _bits(flags: Tensor) -> str:
    return to_bits(flags.cpu().numpy())


def outcomes_of(batches: Sequence[Measured], names: Iterable[str]) -> dict[str, str]:
    """For `clean` and each of these attacks, a 1 for every image that survived."""
    attacked = {name: "".join(batch.verdicts[name].survived for batch in batches) for name in names}
    return {"clean": "".join(batch.clean for batch in batches), **attacked}


def survivors_on(
    model: Classifier,
    batches: Iterable[tuple[Tensor, Tensor]],
    attacks: Mapping[str, Attack],
    seed: int,
    *,
    cascade: bool = False,
) -> dict[str, Flags]:
    """For `clean` and each attack that applies, which images survive. For validation and search.

    A `cascade` is cheaper, and its last attack's flags are the worst case over them all.
    """
    pairs = iter(batches)
    first = next(pairs)
    loop = AttackLoop(model, applicable(attacks, first[0].shape[1:]), seed, cascade=cascade)
    numbered = (Batch(number, *pair) for number, pair in enumerate(itertools.chain([first], pairs)))
    return {
        name: from_bits(bits) for name, bits in outcomes_of(list(loop.run(numbered)), loop.attacks).items()
    }


def accuracies_on(
    model: Classifier, batches: Iterable[tuple[Tensor, Tensor]], attacks: Mapping[str, Attack], seed: int
) -> dict[str, float]:
    flags = survivors_on(model, batches, attacks, seed)
    return {name: float(np.mean(flags[name])) for name in attacks if name in flags}
