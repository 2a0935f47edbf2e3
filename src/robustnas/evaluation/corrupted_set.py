"""Accuracy on CIFAR-10-C or CIFAR-100-C, whose images come already corrupted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from robustnas.attacks.adapter import attackable
from robustnas.attacks.base import Attack, Clean
from robustnas.attacks.classes import CHECK_THE_MODEL, Predictions
from robustnas.attacks.corruptions import Corruption
from robustnas.attacks.evaluation import (
    Evaluation,
    Survival,
    default_batch_size,
    summarise,
    with_class_figures,
)
from robustnas.attacks.statistics import balanced_accuracy, to_bits
from robustnas.attacks.suites import AttackList, choose_attacks
from robustnas.core.errors import UsageError, format_list
from robustnas.core.progress import progress
from robustnas.core.seeds import digest
from robustnas.data.dataset import Indices, Split
from robustnas.evaluation.corrupted_files import CorruptedFiles
from robustnas.evaluation.measuring import Batch, Measurer
from robustnas.evaluation.streaming import weights_digest
from robustnas.evaluation.summary import with_corruption_mean
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, in_turn


def choose_published(
    files: CorruptedFiles, attacks: AttackList | None, suite: str | None, eps: float | str | None = None
) -> dict[str, Attack]:
    """By default all five severities, over which papers report the mean."""
    if attacks is None and (suite is None or suite.strip().lower() == "corruptions"):
        suite = "corruptions:severity=all"
    chosen = choose_attacks(attacks, suite, eps=eps, eps_must_act=True)
    others = [name for name, attack in chosen.items() if not isinstance(attack, Corruption | Clean)]
    if others or all(isinstance(attack, Clean) for attack in chosen.values()):
        raise UsageError(
            f"{files.name} holds only corrupted images, so it cannot give {format_list(others or chosen)}. "
            "Use --suite corruptions, or the clean images as --data."
        )
    return chosen


@dataclass(frozen=True)
class _Answers:
    key: str
    """A digest of the weights, and of the images of one corruption and severity."""
    predicted: list[int]
    outputs: int


def evaluate_published(
    model: nn.Module,
    files: CorruptedFiles,
    labels: Indices,
    attacks: Mapping[str, Attack],
    device: torch.device,
    seed: int,
    journal: Journal | None = None,
    size: int | None = None,
    *,
    images: int | None = None,
    classes: Sequence[str] | None = None,
) -> Evaluation:
    """`labels` are those of `files.dataset().test`, numbered as the model numbers its classes."""
    wanted = {name: attack for name, attack in attacks.items() if isinstance(attack, Corruption)}
    splits = {
        name: files.split(attack.name, attack.severity, labels, images)
        for name, attack in wanted.items()
        if attack.name in files.corruptions
    }
    absent = list(dict.fromkeys(f"{wanted[name].name}.npy" for name in wanted if name not in splits))
    if not splits:
        raise UsageError(f"These {files.name} files lack {format_list(absent)}. Download the whole set.")
    weights, records = (
        weights_digest(model),
        JournalledMap[str, _Answers](journal, _Answers, lambda each: each.key),
    )
    keys = [digest(weights, name, split.fingerprint(), seed)[:16] for name, split in splits.items()]
    by_key = dict(zip(keys, splits.values(), strict=True))
    example = by_key[keys[0]].subset(slice(1)).tensors(device)[0]
    size = size or default_batch_size(example.shape[1:], device)
    with (
        attackable(model, example) as classifier,
        progress(files.name, len(keys), records.done(keys)) as advance,
    ):
        measurer = Measurer(classifier, {}, seed)
        answers = records.map(
            keys, in_turn(lambda key: _answers(key, measurer, by_key[key], size, device)), advance
        )
    predictions = {
        name: Predictions(split.labels, np.array(each.predicted), each.outputs, classes or files.classes)
        for (name, split), each in zip(splits.items(), answers, strict=True)
    }
    return replace(
        _figures(files.name, predictions, attacks, absent, seed), image_shape=tuple(example.shape[1:])
    )


def _answers(key: str, measurer: Measurer, split: Split, size: int, device: torch.device) -> _Answers:
    batches = (Batch(number * size, *pair) for number, pair in enumerate(split.batches(size, device)))
    measured = [measurer.look_at(batch).measured() for batch in batches]
    return _Answers(key, [label for each in measured for label in each.predicted], measured[0].outputs)


def _figures(
    title: str,
    predictions: dict[str, Predictions],
    attacks: Mapping[str, Attack],
    absent: list[str],
    seed: int,
) -> Evaluation:
    flags = {name: each.predicted == each.labels for name, each in predictions.items()}
    outcomes = {name: to_bits(each) for name, each in flags.items()}
    # No image is left out for being wrong when clean, and the best figure stands in for the clean one.
    best = max(flags, key=lambda name: flags[name].sum())
    result = summarise([Survival(outcomes[best], outcomes)], attacks, seed)
    result = with_class_figures(result, replace(predictions[best], seen="best"), CHECK_THE_MODEL)
    no_clean = f"{title} holds no clean images"
    reasons = {
        name: no_clean if isinstance(attack, Clean) else "its file is missing"
        for name, attack in attacks.items()
        if name not in outcomes
    }
    warnings = list(result.warnings)
    if absent:
        warnings.append(
            f"These {title} files lack {format_list(absent)}, so the mean is not the published one."
        )
    result = replace(
        result,
        accuracy={name: result.accuracy[name] if name in outcomes else None for name in attacks},
        per_class={name: each.per_class(flags[name]) for name, each in predictions.items()},
        balanced={name: balanced_accuracy(flags[name], each.labels) for name, each in predictions.items()},
        intervals={name: result.intervals[name] for name in outcomes},
        mean=float(np.mean([each.mean() for each in flags.values()])),
        hrs={},
        confusion=None,
        outcomes=outcomes,
        not_applicable=list(reasons),
        why_not_applicable=reasons,
        notes=[f"The images are the published ones. {no_clean}, so there is no clean accuracy."],
        warnings=warnings,
    )
    return with_corruption_mean(result, attacks)
