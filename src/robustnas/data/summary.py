"""What was read, as a record and in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from robustnas.core.files import jsonable
from robustnas.core.progress import log
from robustnas.data.checks import class_counts
from robustnas.data.dataset import Dataset, Split
from robustnas.data.scales import Scale
from robustnas.networks.graph import Shape

_CLASSES_LOGGED = 20


@dataclass(frozen=True)
class Overview:
    name: str
    layout: str
    image_shape: Shape
    scale: Scale | None
    """The stored values that became 0 and 1, if the images were deep or float."""
    cropped: bool
    classes: list[str]
    counts: dict[str, list[int]]
    """For each split, the number of images of each class, in the order of `classes`."""

    @classmethod
    def of(cls, dataset: Dataset, splits: Mapping[Any, Split]) -> "Overview":
        counts = {name: class_counts(split, dataset.classes).tolist() for name, split in splits.items()}
        shape, classes = dataset.image_shape, dataset.classes
        return cls(dataset.name, dataset.layout, shape, dataset.scale, dataset.cropped, classes, counts)


def overview_lines(overview: Mapping[str, Any], most_classes: int | None = None) -> Iterator[str]:
    """An `Overview`, as JSON holds it, for a terminal."""
    channels, height, width = overview["image_shape"]
    images = f"{height}×{width}, " + {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    if overview["cropped"]:
        images += ", cropped to the centre"
    if scale := overview["scale"]:
        images += f"; stored values from {scale[0]:g} to {scale[1]:g} become 0 to 1"
    yield f"Data    {overview['name']}"
    yield f"Layout  {overview['layout']}"
    yield f"Images  {images}"
    classes, counts = overview["classes"], overview["counts"]
    rows = [["class", *counts]]
    for label, name in enumerate(classes[:most_classes]):
        rows.append([name, *(f"{column[label]:,}" for column in counts.values())])
    if (shown := len(rows) - 1) < len(classes):
        rest = (f"{sum(column[shown:]):,}" for column in counts.values())
        rows.append([f"{len(classes) - shown:,} more", *rest])
    rows.append([f"all {len(classes):,}", *(f"{sum(column):,}" for column in counts.values())])
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  " + "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def show(dataset: Dataset, splits: Mapping[Any, Split]) -> None:
    log.info("%s", "\n".join(overview_lines(jsonable(Overview.of(dataset, splits)), _CLASSES_LOGGED)))
    for warning in dataset.warnings:
        log.warning("%s", warning)
