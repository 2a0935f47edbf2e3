"""Warnings about data that would give misleading figures."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from robustnas.core.errors import format_list
from robustnas.data.classes import printable
from robustnas.data.dataset import Indices, Role, Split

FileNames = Callable[[int], list[str]]
_UNEVEN_RATIO = 4
_LEAST_TEST_A_CLASS = 5
_LEAST_VALIDATION = 30
_DARK = 32
_MOST_SKIPPED_NAMED = 20


def class_counts(split: Split, classes: Sequence[str]) -> Indices:
    return np.bincount(split.labels, minlength=len(classes))


def skipped_warnings(skipped: Sequence[str]) -> Iterator[str]:
    yield from (f"Skipped {cause}." for cause in skipped[:_MOST_SKIPPED_NAMED])
    if (rest := len(skipped) - _MOST_SKIPPED_NAMED) > 0:
        yield f"Skipped {rest:,} more files. `robustnas data` names them all."


def uneven_classes(counts: Indices, test: Split, classes: Sequence[str]) -> Iterator[str]:
    present = np.flatnonzero(counts)
    most, least = int(counts.argmax()), int(present[counts[present].argmin()])
    if counts[most] >= _UNEVEN_RATIO * counts[least]:
        yield (
            f"The classes are uneven: {classes[most]} has {counts[most]:,} images and {classes[least]} has "
            f"{counts[least]:,}. Always answering {classes[most]} scores {np.mean(test.labels == most):.1%} "
            "under any attack, so judge by the balanced accuracy."
        )


def _example(content: int, names: FileNames) -> str:
    files = names(content)
    return printable(f", such as {files[0]} and {files[-1]}") if len(files) > 1 else ""


def _in_two_splits(splits: Mapping[Role, Split], names: FileNames) -> Iterator[str]:
    for (first, earlier), (second, later) in itertools.combinations(splits.items(), 2):
        shared = later.hashes()[np.isin(later.hashes(), earlier.hashes())]
        if len(shared):
            yield (
                f"{len(shared):,} of the {len(later):,} {second} images are also in the {first} split"
                f"{_example(shared[0], names)}. Figures on them are too high. Remove the copies."
            )


def _in_two_classes(splits: Sequence[Split], classes: Sequence[str], names: FileNames) -> Iterator[str]:
    hashes = np.concatenate([split.hashes() for split in splits])
    labels = np.concatenate([split.labels for split in splits])
    order = np.lexsort((labels, hashes))
    hashes, labels = hashes[order], labels[order]
    clashes = np.flatnonzero((hashes[1:] == hashes[:-1]) & (labels[1:] != labels[:-1]))
    if len(clashes):
        first, count = clashes[0], len(np.unique(hashes[clashes]))
        yield (
            f"{count:,} {'image is' if count == 1 else 'images are'} in two classes "
            f"({classes[labels[first]]} and {classes[labels[first + 1]]}){_example(hashes[first], names)}. "
            "Keep each in one."
        )


def _too_few(splits: Mapping[Role, Split], classes: Sequence[str], needed: Collection[Role]) -> Iterator[str]:
    train, test = class_counts(splits["train"], classes), class_counts(splits["test"], classes)
    if empty := [classes[label] for label in np.flatnonzero(train == 0).tolist()]:
        yield f"These classes have no training images: {format_list(empty)}."
    small = np.flatnonzero((train > 0) & (test < _LEAST_TEST_A_CLASS)).tolist()
    if small and "test" in needed:
        listed = format_list(f"{classes[label]} ({test[label]})" for label in small)
        yield f"These classes have too few test images to judge their accuracy: {listed}."
    if (count := len(splits["validation"])) < _LEAST_VALIDATION and "validation" in needed:
        yield (
            f"The validation split has only {count} {'picture' if count == 1 else 'pictures'}, "
            "too few to choose an epoch or an architecture on."
        )


def too_dark(split: Split) -> Iterator[str]:
    sample = split.sample(32, seed=0)
    brightest = [int(sample.subset(slice(at, at + 1)).pixels().max()) for at in range(len(sample))]
    if 0 < (level := np.quantile(brightest, 0.9)) < _DARK:
        yield (
            f"The images are very dark: most have no pixel above {level:.0f} of 255, so a radius such as "
            "8/255 covers much of their range. For deep images or arrays, add :scale=WHITE to the data."
        )


def cautions(
    splits: Mapping[Role, Split], classes: Sequence[str], names: FileNames, needed: Collection[Role]
) -> Iterator[str]:
    """Everything that the three splits give cause to warn of, where the `needed` ones will be used."""
    totals = np.sum([class_counts(split, classes) for split in splits.values()], axis=0)
    yield from uneven_classes(totals, splits["test"], classes)
    yield from _in_two_splits(splits, names)
    yield from _in_two_classes(list(splits.values()), classes, names)
    yield from _too_few(splits, classes, needed)
