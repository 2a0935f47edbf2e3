"""Joins the batches of an evaluation into its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from robustnas.attacks.base import Attack
from robustnas.attacks.classes import Predictions
from robustnas.attacks.corruptions import Corruption
from robustnas.attacks.evaluation import Evaluation, Survival, summarise, with_class_figures
from robustnas.core.errors import format_list
from robustnas.evaluation.measuring import Measured


def conclude(
    batches: Sequence[Measured],
    attacks: Mapping[str, Attack],
    image_shape: tuple[int, ...],
    seed: int,
    classes: Sequence[str] | None,
    advice: str,
) -> Evaluation:
    """`advice` is for a model that is near chance."""
    reasons = {name: why for name, each in attacks.items() if (why := each.why_not_applicable(image_shape))}
    keys = {name: name for name in attacks if name not in reasons}
    result = summarise([_survival(batch, keys) for batch in batches], attacks, seed)
    notes = [
        f"Not applicable, since {why}: {format_list((name for name in reasons if reasons[name] == why), 2)}."
        for why in dict.fromkeys(reasons.values())
    ]
    result = replace(result, image_shape=image_shape, why_not_applicable=reasons, notes=result.notes + notes)
    labels = np.concatenate([batch.labels for batch in batches])
    predicted = np.concatenate([batch.predicted for batch in batches])
    predictions = Predictions(labels, predicted, batches[0].outputs, classes)
    return with_corruption_mean(with_class_figures(result, predictions, advice), attacks)


def with_corruption_mean(result: Evaluation, attacks: Mapping[str, Attack]) -> Evaluation:
    measured = [
        (attack, value)
        for name, attack in attacks.items()
        if isinstance(attack, Corruption) and (value := result.accuracy[name]) is not None
    ]
    if not measured:
        return result
    mean = sum(value for _, value in measured) / len(measured)
    severities = sorted({attack.severity for attack, _ in measured})
    kinds = len({attack.name for attack, _ in measured})
    levels = f"{'severity' if len(severities) == 1 else 'severities'} {format_list(severities)}"
    note = f"Mean accuracy under {kinds} corruption{'' if kinds == 1 else 's'} at {levels}: {mean:.1%}."
    return replace(result, corruption_mean=mean, severities=severities, notes=[*result.notes, note])


def _survival(batch: Measured, keys: Mapping[str, str]) -> Survival:
    verdicts = {name: batch.verdicts[key] for name, key in keys.items()}
    return Survival(
        batch.clean,
        {name: verdict.survived for name, verdict in verdicts.items()},
        [text for verdict in verdicts.values() for text in verdict.notes],
        [text for verdict in verdicts.values() for text in verdict.warnings],
    )
