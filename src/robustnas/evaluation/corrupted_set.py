"""Accuracy on CIFAR-10-C or CIFAR-100-C, whose images come already corrupted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from robustnas.attacks.adapter import attackable
from robustnas.attacks.base import Attack, Clean
from robustnas.attacks.corruptions import Corruption
from robustnas.attacks.running import default_batch_size
from robustnas.attacks.suites import AttackList, choose_attacks
from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import collecting, note, warn, with_notices
from robustnas.core.progress import progress
from robustnas.core.seeds import digest
from robustnas.core.statistics import to_bits
from robustnas.data.dataset import Indices
from robustnas.evaluation.classes import CHECK_THE_MODEL, Predictions
from robustnas.evaluation.corrupted_files import CorruptedFiles
from robustnas.evaluation.loop import AttackLoop
from robustnas.evaluation.result import Evaluation
from robustnas.evaluation.streaming import numbered_batches, weights_digest
from robustnas.evaluation.summary import summarise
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
    weights = weights_digest(model)
    records = JournalledMap[str, _Answers](journal, _Answers, lambda each: each.key)
    by_key = {digest(weights, name, split.fingerprint(), seed)[:16]: split for name, split in splits.items()}
    keys, first = list(by_key), next(iter(splits.values()))
    size = size or default_batch_size(first.image_shape, device)
    with (
        attackable(model, first.subset(slice(1)).tensors(device)[0]) as classifier,
        progress(files.name, len(keys), records.done(keys)) as advance,
    ):

        def classify(key: str) -> _Answers:
            batches = numbered_batches(by_key[key].batches(size, device))
            measured = list(AttackLoop(classifier, {}, seed).run(batches))
            return _Answers(
                key, [label for each in measured for label in each.predicted], measured[0].outputs
            )

        answers = records.map(keys, in_turn(classify), advance)
    predictions = {
        name: Predictions(
            split.labels, np.array(each.predicted), each.outputs, classes or files.classes, "best"
        )
        for (name, split), each in zip(splits.items(), answers, strict=True)
    }
    outcomes = {name: to_bits(each.predicted == each.labels) for name, each in predictions.items()}
    best = predictions[max(outcomes, key=lambda name: outcomes[name].count("1"))]
    no_clean = f"{files.name} holds no clean images"
    reasons = {
        name: no_clean if isinstance(attack, Clean) else "its file is missing"
        for name, attack in attacks.items()
        if name not in outcomes
    }
    with collecting(forward=False):
        note(f"The images are the published ones. {no_clean}, so there is no clean accuracy.")
        warn(*best.warnings(CHECK_THE_MODEL))
        if absent:
            warn(
                f"These {files.name} files lack {format_list(absent)}, so the mean is not the published one."
            )
        return with_notices(summarise(outcomes, best, attacks, reasons, first.image_shape, seed))
