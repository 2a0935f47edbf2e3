"""Turns what happened to each image into the figures of an evaluation."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from robustnas.attacks.base import Attack, Clean
from robustnas.attacks.corruptions import Corruption
from robustnas.attacks.inspection import compare_attacks
from robustnas.core.errors import format_list
from robustnas.core.notices import note, warn
from robustnas.core.statistics import balanced_accuracy, from_bits, wilson_interval
from robustnas.core.version import versions
from robustnas.evaluation.classes import Predictions
from robustnas.evaluation.result import Evaluation


def summarise(
    outcomes: dict[str, str],
    predictions: Predictions,
    attacks: Mapping[str, Attack],
    why_not_applicable: dict[str, str],
    image_shape: tuple[int, ...],
    seed: int,
    why_unsound: str | None = None,
) -> Evaluation:
    """`outcomes` has the flags of each attack that was run, and of `clean` if there were clean images."""
    total, labels = len(predictions.labels), predictions.labels
    flags = {name: from_bits(outcomes[name]) for name in attacks if name in outcomes}
    measured = {name: float(each.mean()) for name, each in flags.items()}
    run = {name: attacks[name] for name in flags if not isinstance(attacks[name], Clean)}
    clean = outcomes.get("clean", "").count("1") / total
    compare_attacks(run, measured, total)
    result = Evaluation(
        images=total,
        accuracy={name: measured.get(name) for name in attacks},
        intervals={name: wilson_interval(int(each.sum()), total) for name, each in flags.items()},
        mean=sum(measured.values()) / len(measured) if measured else None,
        worst_case=None,
        hrs={name: _harmonic_mean(clean, measured[name]) for name in run if "clean" in outcomes},
        not_applicable=list(why_not_applicable),
        settings={name: attack.model_dump(mode="json") for name, attack in attacks.items()},
        seed=seed,
        versions=versions(),
        classes=predictions.names,
        class_counts=predictions.counts(),
        chance=predictions.chance(),
        per_class={name: predictions.per_class(each) for name, each in flags.items()},
        balanced={name: balanced_accuracy(each, labels) for name, each in flags.items()},
        confusion=predictions.confusion() if "clean" in outcomes else None,
        image_shape=image_shape,
        radii={name: getattr(attack, "eps", None) for name, attack in attacks.items()},
        budgets={name: attack.budget_text() for name, attack in attacks.items()},
        why_not_applicable=why_not_applicable,
        threat=_threat_text(run.values()),
        outcomes=outcomes,
    )
    result = _with_corruption_mean(result, run, measured)
    if not run:
        return replace(result, why_no_worst_case="no attack was run")
    robust = result.survived()
    if why_unsound:
        warn(f"There is no robust accuracy, because {why_unsound}.")
        return replace(result, why_no_worst_case=why_unsound)
    return replace(
        result,
        worst_case=float(robust.mean()),
        worst_case_interval=wilson_interval(int(robust.sum()), total),
        worst_case_balanced=balanced_accuracy(robust, labels),
    )


def _harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first else 0.0


def _threat_text(attacks: Iterable[Attack]) -> str:
    return ", ".join(dict.fromkeys(filter(None, (attack.threat_text() for attack in attacks))))


def _with_corruption_mean(
    result: Evaluation, attacks: Mapping[str, Attack], accuracy: Mapping[str, float]
) -> Evaluation:
    corruptions = {name: attack for name, attack in attacks.items() if isinstance(attack, Corruption)}
    if not corruptions:
        return result
    mean = float(np.mean([accuracy[name] for name in corruptions]))
    severities = sorted({attack.severity for attack in corruptions.values()})
    kinds = len({attack.name for attack in corruptions.values()})
    levels = f"{'severity' if len(severities) == 1 else 'severities'} {format_list(severities)}"
    note(f"Mean accuracy under {kinds} corruption{'' if kinds == 1 else 's'} at {levels}: {mean:.1%}.")
    return replace(result, corruption_mean=mean, severities=severities)
