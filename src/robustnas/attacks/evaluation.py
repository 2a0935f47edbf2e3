"""Runs a list of attacks on batches, and sums up which images survived."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from robustnas.attacks.base import Attack, Clean, Target, is_correct, per_image
from robustnas.attacks.masking import model_warnings, result_warnings
from robustnas.core.devices import in_chunks
from robustnas.core.errors import MeasurementError
from robustnas.core.isolation import check_logits, seeded
from robustnas.core.seeds import derive_seed
from robustnas.core.version import versions
from robustnas.networks.frozen import Classifier


@dataclass(frozen=True)
class Survival:
    """One batch. Each text has a 1 for every image that was right when clean and at every iterate."""

    clean: str
    attacks: dict[str, str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Evaluation:
    images: int
    accuracy: dict[str, float | None]
    """None for an attack that does not apply to these images."""
    intervals: dict[str, tuple[float, float]]
    """95% Wilson intervals."""
    mean: float | None
    worst_case: float
    """The share of images that survive every attack."""
    hrs: dict[str, float]
    """For each attack, the harmonic mean of its accuracy and the clean accuracy."""
    not_applicable: list[str]
    notes: list[str]
    warnings: list[str]
    settings: dict[str, dict[str, Any]]
    seed: int
    versions: dict[str, str]


def default_batch_size(image_shape: tuple[int, ...]) -> int:
    return max(8, min(128, 128 * 64 * 64 // (image_shape[1] * image_shape[2])))


def _bits(flags: Tensor) -> str:
    return "".join("01"[flag] for flag in flags.tolist())


def clean_correct(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    with torch.no_grad():
        logits = check_logits(model(images), labels)
    if not logits.isfinite().all():
        raise MeasurementError(
            "The model's logits on clean images are not finite. Check its weights and its input."
        )
    return is_correct(logits, labels)


def attack_seed(seed: int, attack: Attack) -> int:
    """By kind, not by settings or spelling, so that attacks which differ in one setting start alike."""
    return derive_seed(seed, type(attack).__name__)


def survival(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    attacks: Mapping[str, Attack],
    seed: int,
    *,
    inspect: bool = False,
) -> list[Survival]:
    """One record for the batch, or several if it had to be split to fit the device."""

    def measure(part: slice) -> Survival:
        whole = Target(model, images[part], labels[part])
        with seeded(seed, images.device):
            correct = clean_correct(model, whole.images, whole.labels)
            target = whole.at(whole.images, correct)
            attacked = any(not isinstance(attack, Clean) for attack in attacks.values())
            if inspect and attacked:
                whole.warnings.extend(model_warnings(target if len(target.images) else whole))
        flags = {}
        for name, attack in attacks.items():
            if attack.applies_to(images.shape[1]):
                survived = correct.clone()
                if len(target.images):
                    with seeded(attack_seed(seed, attack), images.device):
                        survived[correct] = attack.run(target).survived
                flags[name] = _bits(survived)
        return Survival(_bits(correct), flags, whole.notes, whole.warnings)

    return in_chunks(measure, len(images), len(images))


def strongest_examples(target: Target, attack: Attack, seed: int) -> Tensor:
    """Every image fully attacked. One that was ever misclassified, clean included, comes back so."""
    with seeded(attack_seed(seed, attack), target.images.device):
        correct = clean_correct(target.model, target.images, target.labels)
        images, survived = attack.run(replace(target, keep="worst"))
    return torch.where(per_image(survived & ~correct, images), target.images, images)


def wilson_interval(successes: int, total: int) -> tuple[float, float]:
    z = 1.959964
    centre = (successes + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(successes * (total - successes) / total + z**2 / 4) / (total + z**2)
    return (centre - half if successes else 0.0), (centre + half if successes < total else 1.0)


def accuracies(batches: list[Survival]) -> dict[str, float]:
    total = sum(len(batch.clean) for batch in batches)
    return {
        name: sum(batch.attacks[name].count("1") for batch in batches) / total for name in batches[0].attacks
    }


def accuracies_on(
    model: Classifier, batches: Iterable[tuple[Tensor, Tensor]], attacks: Mapping[str, Attack], seed: int
) -> dict[str, float]:
    """Just the accuracies, for validation and search."""
    measured = (
        survival(model, *batch, attacks, derive_seed(seed, place)) for place, batch in enumerate(batches)
    )
    return accuracies([record for records in measured for record in records])


def summarise(batches: list[Survival], attacks: Mapping[str, Attack], seed: int) -> Evaluation:
    measured, total = accuracies(batches), sum(len(batch.clean) for batch in batches)
    clean = sum(batch.clean.count("1") for batch in batches) / total
    robust = sum(
        "0" not in flags for b in batches for flags in zip(b.clean, *b.attacks.values(), strict=True)
    )
    accuracy = {name: measured.get(name) for name in attacks}
    warnings = [text for batch in batches for text in batch.warnings]
    return Evaluation(
        images=total,
        accuracy=accuracy,
        intervals={name: wilson_interval(round(value * total), total) for name, value in measured.items()},
        mean=sum(measured.values()) / len(measured) if measured else None,
        worst_case=robust / total,
        hrs={
            name: 2 * clean * value / (clean + value) if clean else 0.0
            for name, value in measured.items()
            if not isinstance(attacks[name], Clean)
        },
        not_applicable=[name for name in attacks if name not in measured],
        notes=list(dict.fromkeys(text for batch in batches for text in batch.notes)),
        warnings=list(dict.fromkeys([*warnings, *result_warnings(attacks, accuracy, total)])),
        settings={name: attack.model_dump(mode="json") for name, attack in attacks.items()},
        seed=seed,
        versions=versions(),
    )
