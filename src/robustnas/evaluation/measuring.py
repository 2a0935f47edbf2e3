"""Puts batches through attacks, and keeps what happened to each image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from robustnas.attacks.base import Attack, Clean, Target, is_correct
from robustnas.attacks.evaluation import attack_seed, clean_logits, run_attack, strongest_examples
from robustnas.attacks.masking import Inspection
from robustnas.attacks.statistics import to_bits
from robustnas.core.devices import in_chunks
from robustnas.core.isolation import seeded
from robustnas.core.seeds import derive_seed
from robustnas.networks.frozen import Classifier

_POOLED_BATCHES = 8
_POOLED_IMAGES_ON_CPU = 256


@dataclass(frozen=True)
class Verdict:
    """One attack on one batch."""

    survived: str
    """A 1 for each image that is still classified rightly."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Measured:
    """One batch."""

    start: int
    basis: str | None
    """A digest of the weights, the images and the seed. None if it is not known."""
    clean: str
    labels: list[int]
    predicted: list[int]
    outputs: int
    verdicts: dict[str, Verdict]
    """By the attack's name."""


@dataclass(frozen=True)
class Batch:
    start: int
    """The number of its first image, from which its seed comes."""
    images: Tensor
    labels: Tensor
    known: Measured | None = None


def pool_size(attacks: Mapping[str, Attack], size: int, device: torch.device) -> int:
    """How many batches are measured together. A CPU gains little, and would lose hours to an interruption."""
    if not any(attack.pools_survivors for attack in attacks.values()):
        return 1
    return max(1, _POOLED_IMAGES_ON_CPU // size) if device.type == "cpu" else _POOLED_BATCHES


@dataclass(frozen=True)
class Measurer:
    """`attacks` must apply to the images. With a `source`, gradient attacks are made on that instead."""

    model: Classifier
    attacks: Mapping[str, Attack]
    seed: int
    source: Classifier | None = None

    def measure(self, pool: Sequence[Batch]) -> Iterator[Measured]:
        """For each batch in turn, the verdicts that it lacks."""
        seen = [self.look_at(batch) for batch in pool]
        pooled: dict[str, list[Verdict]] = {}
        for each in seen:
            verdicts = {}
            for key, attack in self.attacks.items():
                if each.knows(key):
                    continue
                if attack.pools_survivors and self.source is None:
                    if key not in pooled:
                        pooled[key] = self._pooled_verdicts(attack, seen)
                    verdicts[key] = pooled[key][seen.index(each)]
                else:
                    verdicts[key] = self._verdict(attack, each)
            yield replace(each.measured(), verdicts=verdicts)

    def look_at(self, batch: Batch) -> "Seen":
        """The clean pass."""
        images, labels, seed = batch.images, batch.labels, derive_seed(self.seed, batch.start)
        with seeded(seed, images.device):
            parts = in_chunks(
                lambda part: clean_logits(self.model, images[part], labels[part]), len(images), len(images)
            )
        return Seen(batch, self.model, torch.cat(parts), seed)

    def _verdict(self, attack: Attack, seen: "Seen", batch_size: int | None = None) -> Verdict:
        if isinstance(attack, Clean):
            return Verdict(_bits(seen.correct))
        rows, target = (seen.correct, seen.right) if attack.is_adversarial else (slice(None), seen.whole)
        target.notes, target.warnings, target.batch_size = [], [], batch_size
        source = self.source if attack.needs_gradient else None

        def survivors(part: slice) -> Tensor:
            # The whole target is kept if it fits, since attacks share its clean gradient.
            whole = part == slice(0, len(target.images))
            chunk = target if whole else target.at(target.images, part)
            if source is not None:
                made = replace(chunk.at(chunk.images), model=source)
                return chunk.judged(strongest_examples(made, attack, seen.seed)).survived
            return run_attack(attack, chunk, seen.logits[rows][part], seen.seed).survived

        survived, count = torch.zeros_like(seen.correct), len(target.images)
        if count:
            survived[rows] = torch.cat(in_chunks(survivors, count, count))
        if seen.batch.start == 0:
            target.warnings += seen.inspect(attack, source)
        return Verdict(_bits(survived), *(list(dict.fromkeys(t)) for t in (target.notes, target.warnings)))

    def _pooled_verdicts(self, attack: Attack, seen: list["Seen"]) -> list[Verdict]:
        batches = [each.batch for each in seen]
        images, labels = torch.cat([b.images for b in batches]), torch.cat([b.labels for b in batches])
        logits = torch.cat([each.logits for each in seen])
        joined = Seen(Batch(batches[0].start, images, labels), self.model, logits, seen[0].seed)
        verdict = self._verdict(attack, joined, len(batches[0].images))
        offsets = [batch.start - batches[0].start for batch in batches]
        return [
            replace(verdict, survived=verdict.survived[offset : offset + len(batch.images)])
            for offset, batch in zip(offsets, batches, strict=True)
        ]


class Seen:
    """A batch after its clean pass."""

    def __init__(self, batch: Batch, model: Classifier, logits: Tensor, seed: int) -> None:
        self.batch, self.logits, self.seed = batch, logits, seed
        self.correct = is_correct(logits, batch.labels)
        self.whole = Target(model, batch.images, batch.labels)
        self.right = self.whole.at(batch.images, self.correct)
        self._inspections: dict[bool, Inspection] = {}

    def measured(self) -> Measured:
        predicted = self.logits.argmax(dim=1).tolist()
        return Measured(
            self.batch.start,
            None,
            _bits(self.correct),
            self.batch.labels.tolist(),
            predicted,
            self.logits.shape[1],
            {},
        )

    def knows(self, key: str) -> bool:
        """Earlier verdicts hold only if the same images are right when clean."""
        known = self.batch.known
        return known is not None and key in known.verdicts and known.clean == _bits(self.correct)

    def inspect(self, attack: Attack, source: Classifier | None) -> list[str]:
        """Warnings about the model that `attack` was aimed at."""
        target = self.right if len(self.right.images) else self.whole
        aimed = target if source is None else replace(target, model=source)
        inspection = self._inspections.setdefault(source is None, Inspection(aimed))
        with seeded(attack_seed(self.seed, attack), target.images.device):
            return inspection.warnings(attack)


def _bits(flags: Tensor) -> str:
    return to_bits(flags.cpu().numpy())
