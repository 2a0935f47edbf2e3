"""Figures by class, and the signs that a model has learnt little or is scored against the wrong labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustnas.core.errors import UsageError, format_list
from robustnas.core.statistics import Flags, balanced_accuracy, wilson_interval

MOST_CONFUSION_CLASSES = 1000
CHECK_THE_MODEL = (
    "Check that its weights were loaded, and its normalisation, class order and image size "
    "(--weights, --mean and --std, --classes, --image-size)."
)
TRAIN_BETTER = "Train for longer, on more images or at a smaller --eps, and check the labels."
_FEWEST_IMAGES = 8
_ENOUGH_FOR_A_CLASS = 5


def check_names_cover(label: int, names: int) -> None:
    if label >= names:
        raise UsageError(f"There are {names} class names, but the labels go up to {label}. Name every class.")


@dataclass(frozen=True)
class Predictions:
    """What a model with `outputs` logits predicted for the clean images."""

    labels: NDArray[np.int64]
    predicted: NDArray[np.int64]
    outputs: int
    given_names: Sequence[str] | None = None
    seen: str = "clean"
    """What messages call its accuracy on these images."""

    @property
    def names(self) -> list[str]:
        """Distinct names: ImageNet has two classes called `crane`. Without given names, the numbers."""
        if self.given_names is None:
            return [str(number) for number in range(max(self.labels.max(), self.predicted.max()) + 1)]
        check_names_cover(int(self.labels.max()), len(self.given_names))
        names = [str(name) for name in self.given_names]
        uses = Counter(names)
        return [name if uses[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]

    def counts(self) -> dict[str, int]:
        names = self.names
        return dict(zip(names, np.bincount(self.labels, minlength=len(names)).tolist(), strict=True))

    def chance(self) -> float:
        return int(np.bincount(self.labels).max()) / len(self.labels)

    def per_class(self, flags: Flags) -> dict[str, float | None]:
        counts = self.counts()
        right = np.bincount(self.labels[flags], minlength=len(counts)).tolist()
        return {
            name: hits / count if count else None
            for (name, count), hits in zip(counts.items(), right, strict=True)
        }

    def confusion(self) -> list[list[int]] | None:
        classes = len(self.names)
        if classes > MOST_CONFUSION_CLASSES:
            return None
        columns = np.minimum(self.predicted, classes)
        matrix = np.zeros((classes, max(classes, columns.max() + 1)), dtype=np.int64)
        np.add.at(matrix, (self.labels, columns), 1)
        rows: list[list[int]] = matrix.tolist()
        return rows

    def warnings(self, advice: str) -> Iterator[str]:
        """`advice` ends the warning about chance."""
        yield from self._output_warnings()
        present = np.unique(self.labels)
        if len(present) < 2 or len(self.labels) < _FEWEST_IMAGES:
            return
        if self._near_chance():
            yield f"{self._chance_warning()} {advice}"
        # Among few images of many classes, a good model never predicts some either.
        many_images = len(self.labels) >= _ENOUGH_FOR_A_CLASS * len(present)
        names, counts = self.names, np.bincount(self.labels)
        unused = [
            f"{names[label]!r} ({counts[label]} of the images)"
            for label in np.setdiff1d(present, self.predicted)
            if many_images or counts[label] >= _ENOUGH_FOR_A_CLASS
        ]
        if unused:
            noun = "class" if len(unused) == 1 else "classes"
            yield f"The model never predicts the {noun} {format_list(unused)}."

    def _output_warnings(self) -> Iterator[str]:
        if self.given_names is not None:
            if self.outputs != len(self.given_names):
                yield (
                    f"The model has {self.outputs:,} outputs, but the data has {len(self.given_names):,} "
                    "classes. It was probably trained for other classes. Name its outputs with --classes, "
                    "or train a new head."
                )
        elif np.mean(self.predicted > self.labels.max()) > 0.5:
            yield (
                f"The model has {self.outputs:,} outputs, but the labels only go up to {self.labels.max()}, "
                "and most of its predictions lie beyond them. It was probably trained for other classes."
            )

    def _near_chance(self) -> bool:
        """Whether the lead over the most common class is slight, or could be the luck of the images."""
        right, total, chance = int((self.predicted == self.labels).sum()), len(self.labels), self.chance()
        errors_saved = (right / total - chance) / (1 - chance)
        slight = errors_saved < 0.1 and right / total < 1.25 * chance
        return slight or (errors_saved < 0.5 and wilson_interval(right, total)[0] <= chance)

    def _chance_warning(self) -> str:
        right, counts = self.predicted == self.labels, np.bincount(self.labels)
        comparison = "no better" if right.sum() <= counts.max() else "hardly better"
        return (
            f"The model is {comparison} than chance: its {self.seen} accuracy is {right.mean():.1%}, and "
            f"always predicting the most common class, {self.names[counts.argmax()]!r} ({counts.max():,} of "
            f"{len(right):,} images), gives {self.chance():.1%}. Its balanced accuracy is "
            f"{balanced_accuracy(right, self.labels):.1%}, against {1 / np.count_nonzero(counts):.1%}."
        )
