"""Black-box transfer attacks: the ZCP paper's Table 2."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from robustnas.attacks.base import ATTACKS, Attack, Target, is_correct
from robustnas.attacks.evaluation import (
    clean_correct,
    default_batch_size,
    strongest_examples,
    wilson_interval,
)
from robustnas.attacks.masking import OVERSTATED, clearly_lower
from robustnas.core.errors import UsageError
from robustnas.core.isolation import seeded
from robustnas.core.progress import progress
from robustnas.core.seeds import derive_seed
from robustnas.data.dataset import Split
from robustnas.evaluation.streaming import first_images, weights_digest
from robustnas.execution.resources import Resources
from robustnas.models.sources import Channels, ModelSource, labelled_for, open_models
from robustnas.networks.frozen import Classifier, frozen
from robustnas.options.base import job
from robustnas.options.transfer import TransferOptions
from robustnas.runs.folder import open_run
from robustnas.runs.journal import Journal


@dataclass(frozen=True)
class TransferResult:
    images: int
    attack: str
    accuracy: dict[str, dict[str, float]]
    """Source to target. An image counts if the target is right on it both clean and attacked."""
    intervals: dict[str, dict[str, tuple[float, float]]]
    clean: dict[str, float]
    warnings: list[str]


@job(TransferOptions)
def transfer(options: TransferOptions) -> TransferResult:
    """Attack each model, and test every model on the result. The diagonal is the white-box accuracy.

    `weights` go in order to the models that have none inside. `mean` and `std` are given once for all
    of those, or once for each; or once for every model, with None for one that needs none.
    """
    if len(options.models) < 2:
        raise UsageError("A transfer needs two or more models.")
    chosen = ATTACKS.create(options.attack)
    sources = _sources(
        options.models,
        options.weights or (),
        options.mean or (),
        options.std or (),
        options.cells,
        options.channels,
    )
    typed = [str(model) for model in options.models]
    names = [name if typed.count(name) == 1 else f"{name}#{place + 1}" for place, name in enumerate(typed)]
    with Resources(options.device, options.workers).here() as place, contextlib.ExitStack() as stack:
        loaded, dataset = open_models(sources, options.data, options.image_size, place)
        if not chosen.applies_to(dataset.image_shape[0]):
            raise UsageError(
                f"{options.attack} is not applicable to {dataset.image_shape[0]}-channel images. "
                "Choose another."
            )
        splits = [first_images(labelled_for(model, dataset), options.images)[0] for model in loaded]
        total, size = len(splits[0]), default_batch_size(dataset.image_shape)
        digests = [weights_digest(model.module) for model in loaded]
        settings = {
            "models": digests,
            "images": splits[0].fingerprint(),
            "attack": [options.attack, chosen],
        }
        folder = stack.enter_context(open_run(options.out, "transfer", options.identity(settings)))
        journal, example = Journal(folder.path), splits[0].subset(slice(1)).tensors(place)[0]
        classifiers = [stack.enter_context(frozen(model.module, example)) for model in loaded]
        done = {record["start"]: record["correct"] for record in journal.records()}
        with progress("Attacking", total, min(len(done) * size, total)) as advance:
            for start in sorted(set(range(0, total, size)) - set(done)):
                parts = [split.subset(slice(start, start + size)) for split in splits]
                done[start] = _correct_counts(
                    classifiers, parts, chosen, place, derive_seed(options.seed, start)
                )
                journal.append({"start": start, "correct": done[start]})
                advance(len(parts[0]))
        result = _summary(names, options.attack, np.sum(list(done.values()), axis=0).tolist(), total)
        folder.save_result(result)
    return result


def _sources(
    models: Sequence[str | Path],
    weights: Sequence[str | Path],
    mean: Sequence[Channels],
    std: Sequence[Channels],
    cells: int | None,
    channels: int | None,
) -> list[ModelSource]:
    sources = [ModelSource(model, cells=cells, channels=channels) for model in models]
    bare = [place for place, source in enumerate(sources) if source.needs_weights]
    foreign = bare or [place for place, model in enumerate(models) if str(model).lower().endswith(".pt2")]
    options: list[tuple[str, Sequence[object], list[int]]]
    options = [("weights", weights, bare), ("mean", mean, foreign), ("std", std, foreign)]
    for option, values, places in options:
        if len(values) == len(models):
            places = list(range(len(models)))
        elif len(values) == 1 and option != "weights" and places:
            values = list(values) * len(places)
        if values and len(values) != len(places):
            raise UsageError(
                f"--{option} is given {len(values)} times, but {len(places)} of the models take it."
            )
        for place, value in zip(places, values, strict=False):
            sources[place] = replace(sources[place], **{option: None if value == "-" else value})  # type: ignore[arg-type]
    return sources


def _correct_counts(
    classifiers: list[Classifier], parts: list[Split], attack: Attack, device: torch.device, seed: int
) -> list[list[int]]:
    """A row of each target's clean count, then a row for each source."""
    images = parts[0].tensors(device)[0]
    targets = [
        Target(c, images, torch.tensor(p.labels, device=device))
        for c, p in zip(classifiers, parts, strict=True)
    ]
    with seeded(seed, device):
        clean = [clean_correct(target.model, images, target.labels) for target in targets]
        rows = [clean]
        for source in targets:
            attacked = strongest_examples(source, attack, seed)
            rows.append(
                [
                    right & is_correct(t.model(attacked), t.labels)
                    for t, right in zip(targets, clean, strict=True)
                ]
            )
    return [[int(flags.sum()) for flags in row] for row in rows]


def _summary(names: list[str], attack: str, counts: list[list[int]], total: int) -> TransferResult:
    clean, *rows = (dict(zip(names, row, strict=True)) for row in counts)
    matrix = dict(zip(names, rows, strict=True))
    accuracy = {
        source: {target: count / total for target, count in row.items()} for source, row in matrix.items()
    }
    intervals = {
        s: {target: wilson_interval(count, total) for target, count in row.items()}
        for s, row in matrix.items()
    }
    warnings = [
        f"Images made on {source} fool {target} more than its own. Gradients may be masked, {OVERSTATED}."
        for source in names
        for target in names
        if clearly_lower(accuracy[source][target], accuracy[target][target], total)
    ]
    return TransferResult(
        total, attack, accuracy, intervals, {n: c / total for n, c in clean.items()}, warnings
    )
