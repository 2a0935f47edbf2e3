"""Runs a list of attacks on batches, and sums up which images survived."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustnas.attacks.base import Attack, Attacked, Clean, Target, is_correct, per_image
from robustnas.attacks.classes import Predictions
from robustnas.attacks.gradient import GradientAttack
from robustnas.attacks.masking import result_warnings
from robustnas.attacks.scaling import rescaled_for
from robustnas.attacks.statistics import Flags, balanced_accuracy, from_bits, wilson_interval
from robustnas.core.devices import in_chunks
from robustnas.core.errors import MeasurementError, unknown
from robustnas.core.isolation import seeded
from robustnas.core.results import Result
from robustnas.core.seeds import derive_seed
from robustnas.core.version import versions
from robustnas.networks.frozen import Classifier
from robustnas.networks.logits import check_logits


@dataclass(frozen=True)
class Survival:
    """One batch. Each text has a 1 for every image that was right when clean and at every iterate."""

    clean: str
    attacks: dict[str, str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Evaluation(Result):
    """Accuracy under each attack, overall and by class. Accuracies are fractions."""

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
    settings: dict[str, dict[str, Any]]
    seed: int
    versions: dict[str, str]
    classes: list[str] = field(default_factory=list)
    """The names in the order of the model's outputs, or their numbers if there are no names."""
    class_counts: dict[str, int] = field(default_factory=dict)
    """How many of the evaluated images each class has."""
    chance: float | None = None
    """The accuracy of always predicting the most common class, which no attack can lower."""
    per_class: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """Attack to class to accuracy. None for a class without images."""
    balanced: dict[str, float] = field(default_factory=dict)
    """For each attack, the mean accuracy of the classes that have images."""
    confusion: list[list[int]] | None = field(default=None, repr=False)
    """Counts of clean images: a row for each true class, and a column for each predicted one.

    One more column counts answers that are no class, if there were any. None above 1,000 classes.
    """
    image_shape: tuple[int, ...] | None = None
    """The channels, height and width that the model was given."""
    radii: dict[str, float | None] = field(default_factory=dict)
    """Each attack's `eps`, in its own unit."""
    budgets: dict[str, str] = field(default_factory=dict)
    """The same for tables, with the norm or the unit: `l∞ 8/255`, `±10°`."""
    why_not_applicable: dict[str, str] = field(default_factory=dict)
    corruption_mean: float | None = None
    """The mean accuracy over the corruptions, if any were run."""
    severities: list[int] = field(default_factory=list)
    """Those of the corruptions."""
    outcomes: dict[str, str] = field(default_factory=dict, repr=False, metadata={"json": False})
    """What `survived` reads."""

    def survived(self, *attacks: str) -> Flags:
        """For each image, whether it survived.

        Args:
            attacks: Names from `accuracy`, or `clean`. An image must survive all of them. Without any,
                it must survive every attack that was run.

        Example:
            >>> broken = images[~result.survived("pgd-linf")]
        """
        for name in attacks:
            if name not in self.outcomes:
                raise unknown("attack of this evaluation", name, self.outcomes)
        flags: Flags = np.all([from_bits(self.outcomes[name]) for name in attacks or self.outcomes], axis=0)
        return flags


def default_batch_size(image_shape: tuple[int, ...], device: torch.device | None = None) -> int:
    """On a GPU it doubles with the memory, from 16 GiB on. A batch that does not fit is halved later."""
    size = max(8, min(128, 128 * 64 * 64 // (image_shape[1] * image_shape[2])))
    if device is None or device.type != "cuda":
        return size
    gibibytes = torch.cuda.get_device_properties(device).total_memory / 2**30
    # Cards report a little less than their nominal size.
    return size * max(factor for factor in (1, 2, 4, 8) if factor == 1 or gibibytes >= 7 * factor)


def clean_logits(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    with torch.no_grad():
        logits = check_logits(model(images), labels)
    if not logits.isfinite().all():
        raise MeasurementError(
            "The model's logits on clean images are not finite. Check its weights and its input."
        )
    return logits


def clean_correct(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    return is_correct(clean_logits(model, images, labels), labels)


def attack_seed(seed: int, attack: Attack) -> int:
    """By kind, not by settings or spelling, so that attacks which differ in one setting start alike."""
    return derive_seed(seed, type(attack).__name__)


def run_attack(attack: Attack, target: Target, logits: Tensor, seed: int) -> Attacked:
    """`attack`, seeded, and at full strength whatever the size of `logits`, the target's clean ones."""
    if isinstance(attack, GradientAttack):
        target = rescaled_for(target, logits, attack.logit_range())
    with seeded(attack_seed(seed, attack), target.images.device):
        return attack.run(target)


def strongest_examples(target: Target, attack: Attack, seed: int) -> Tensor:
    """Every image fully attacked. One that was ever misclassified, clean included, comes back so."""
    with seeded(seed, target.images.device):
        logits = clean_logits(target.model, target.images, target.labels)
    images, survived = run_attack(attack, replace(target, keep="worst"), logits, seed)
    if not attack.is_adversarial:
        return images
    mended = survived & ~is_correct(logits, target.labels)
    return torch.where(per_image(mended, images), target.images, images)


def accuracies_on(
    model: Classifier, batches: Iterable[tuple[Tensor, Tensor]], attacks: Mapping[str, Attack], seed: int
) -> dict[str, float]:
    """Just the accuracies, for validation and search."""
    flags = survivors_on(model, batches, attacks, seed)
    return {name: float(flags[name].mean()) for name in attacks if name in flags}


def survivors_on(
    model: Classifier,
    batches: Iterable[tuple[Tensor, Tensor]],
    attacks: Mapping[str, Attack],
    seed: int,
    *,
    cascade: bool = False,
) -> dict[str, Flags]:
    """For `clean` and each attack that applies, which images survive. For validation.

    With `cascade`, an attack gets only the images that survived those before it. That is cheaper, and
    the last attack's flags are the worst case over them all.
    """
    parts = []
    for number, batch in enumerate(batches):
        target, count = Target(model, *batch), len(batch[0])
        measure = functools.partial(_survivors, target, attacks, derive_seed(seed, number), cascade)
        parts += in_chunks(measure, count, count)
    return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}


def _survivors(
    batch: Target, attacks: Mapping[str, Attack], seed: int, cascade: bool, part: slice
) -> dict[str, Tensor]:
    whole = batch.at(batch.images, part)
    with seeded(seed, whole.images.device):
        rows = clean_correct(whole.model, whole.images, whole.labels)
    flags, target = {"clean": rows}, whole.at(whole.images, rows)
    for name, attack in attacks.items():
        if attack.why_not_applicable(whole.images.shape[1:]) is None:
            flags[name] = rows.clone()
            if len(target.images):
                with seeded(attack_seed(seed, attack), whole.images.device):
                    flags[name][rows] = attack.run(target).survived
            if cascade:
                rows, target = flags[name], whole.at(whole.images, flags[name])
    return flags


def _outcomes(batches: list[Survival]) -> dict[str, str]:
    attacked = {name: "".join(batch.attacks[name] for batch in batches) for name in batches[0].attacks}
    return {"clean": "".join(batch.clean for batch in batches), **attacked}


def summarise(batches: list[Survival], attacks: Mapping[str, Attack], seed: int) -> Evaluation:
    outcomes = _outcomes(batches)
    total = len(outcomes["clean"])
    clean = outcomes["clean"].count("1") / total
    right = {name: outcomes[name].count("1") for name in attacks if name in outcomes}
    measured = {name: count / total for name, count in right.items()}
    accuracy = {name: measured.get(name) for name in attacks}
    warnings = [text for batch in batches for text in batch.warnings]
    return Evaluation(
        images=total,
        accuracy=accuracy,
        intervals={name: wilson_interval(count, total) for name, count in right.items()},
        mean=sum(measured.values()) / len(measured) if measured else None,
        worst_case=float(np.all([from_bits(bits) for bits in outcomes.values()], axis=0).mean()),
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
        radii={name: getattr(attack, "eps", None) for name, attack in attacks.items()},
        budgets={name: attack.budget_text() for name, attack in attacks.items()},
        outcomes=outcomes,
    )


def with_class_figures(result: Evaluation, predictions: Predictions, advice: str) -> Evaluation:
    flags = {name: result.survived(name) for name in result.accuracy if name in result.outcomes}
    return replace(
        result,
        classes=predictions.names,
        class_counts=predictions.counts(),
        chance=predictions.chance(),
        per_class={name: predictions.per_class(each) for name, each in flags.items()},
        balanced={name: balanced_accuracy(each, predictions.labels) for name, each in flags.items()},
        confusion=predictions.confusion(),
        warnings=[*result.warnings, *predictions.warnings(advice)],
    )
