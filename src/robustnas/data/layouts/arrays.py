"""Arrays of images and labels, in whichever order, type and coding they come."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustnas.core import limits
from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import warn
from robustnas.core.sheets import read_text
from robustnas.data.classes import class_name, match_classes, sorted_classes
from robustnas.data.dataset import Indices, Pixels, Role, Split
from robustnas.data.entries import Source
from robustnas.data.reading import Reading
from robustnas.data.scales import Scale, covering_scale, to_bytes
from robustnas.data.stores import Resized

Array = NDArray[Any]
_MOST_COLOUR_CHANNELS = 4


def read_names(path: Path, encoding: str | None = None) -> list[str] | None:
    """One class name per line, if there is such a file."""
    if not path.exists():
        return None
    return [line.strip() for line in read_text(path, encoding).splitlines() if line.strip()]


def from_arrays(
    origin: object,
    parts: Mapping[Role, tuple[Array, Array]],
    names: list[str] | None,
    reading: Reading,
    layout: str,
) -> Source:
    """`parts` holds each split's images and labels. `names` are the classes, if the data gives them."""
    images = {role: channels_last(origin, pair[0], reading) for role, pair in parts.items()}
    labels = {role: _flat_labels(origin, pair[1], len(pair[0])) for role, pair in parts.items()}
    scale, stated = _scale(origin, list(images.values()), reading)
    (first, shape), *others = ((role, array.shape[1:]) for role, array in images.items())
    for role, other in others:
        if other != shape:
            raise UsageError(f"{origin} has {first} images of {shape} but {role} images of {other}.")
    numbers, classes = _numbered(origin, np.concatenate(list(labels.values())), names, reading)
    is_ordered = names is not None or all(array.dtype.kind != "U" for array in labels.values())
    ends = np.cumsum([len(array) for array in labels.values()])
    splits = {}
    for role, part in zip(parts, np.split(numbers, ends[:-1]), strict=True):
        stretched = stated and scale[1] < 255  # the only scale that also applies to bytes
        pixels = to_bytes(images[role], scale) if stretched else as_bytes(images[role], scale)
        splits[role] = _resized(Split.of(pixels, part), reading)
    return Source(
        splits, classes, layout, reading.resizing, scale if stated else None, orders_classes=is_ordered
    )


def channels_last(origin: object, images: Array, reading: Reading) -> Array:
    """N×H×W×C from that, from N×H×W or from N×C×H×W."""
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "uifb":
        raise UsageError(
            f"{origin} must hold numeric images shaped N×H×W×C, not {images.dtype} {images.shape}."
        )
    if images.ndim == 3:
        return images[..., None]
    _, first, middle, last = images.shape
    if reading.choices.channels:
        leading = reading.choices.channels == "first"
    elif (first <= _MOST_COLOUR_CHANNELS) != (last <= _MOST_COLOUR_CHANNELS):
        leading = first < last
    elif (first == middle) != (middle == last):  # only one reading gives squares
        leading = middle == last
    elif last <= _MOST_COLOUR_CHANNELS:
        leading = False
    else:
        raise UsageError(
            f"{origin} has images shaped {first}×{middle}×{last}, which may be {first} channels or {last}. "
            f"Give {reading.option('channels=first')} or {reading.option('channels=last')}."
        )
    return images.transpose(0, 2, 3, 1) if leading else images


def _scale(origin: object, arrays: list[Array], reading: Reading) -> tuple[Scale, bool]:
    """The one scale of all the splits, and whether it is any other than that of bytes or of [0, 1]."""
    if all(array.dtype == np.uint8 for array in arrays) and not (reading.choices.scale or reading.scale):
        return (0, 255), False
    deep = [array for array in arrays if array.dtype != np.uint8] or arrays
    low, high = np.min([array.min() for array in deep]), np.max([array.max() for array in deep])
    low, high, floats = float(low), float(high), any(array.dtype.kind in "fb" for array in deep)
    if not np.isfinite([low, high]).all() or (floats and low < -0.01):
        raise UsageError(
            f"{origin} has pixels from {low:g} to {high:g}. Give bytes, or floats in [0, 1]: the model "
            "normalises them itself."
        )
    if floats and high <= 1.01:
        found = (0.0, 1.0)
    else:
        whole = not floats or all(np.array_equal(array[:100], np.rint(array[:100])) for array in deep)
        found = covering_scale(0 if floats else low, high, whole=whole)
    ordinary = found in ((0, 1), (0, 255))
    # A model's scale is for deep values, unless it shrank the range of bytes.
    if ordinary and not reading.choices.scale and not (reading.scale and 1 < reading.scale[1] < 255):
        return found, False
    scale = reading.scale_or(found)
    reading.warn_if_clipped(low, high, scale)
    return scale, True


def as_bytes(images: Array, scale: Scale) -> Pixels:
    if images.dtype == np.uint8:
        return np.ascontiguousarray(images)
    return to_bytes(images, scale)


def _resized(split: Split, reading: Reading) -> Split:
    size = reading.size
    if size is None or size == split.image_shape[1:]:
        return split
    return replace(split, store=Resized(split, size, reading.resizing))


def _flat_labels(origin: object, labels: Array, count: int) -> Array:
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim == 2 and len(labels) == count and labels.dtype.kind in "uifb":
        one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
        if not one_hot.all():
            raise UsageError(
                f"{origin} has labels shaped {labels.shape}, but row {one_hot.argmin()} is not one-hot. "
                "Give each image one class."
            )
        return np.asarray(labels.argmax(axis=1))
    if labels.shape != (count,):
        raise UsageError(
            f"{origin} has {count} images but labels shaped {labels.shape}. Give one label per image."
        )
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        return np.char.decode(labels, errors="backslashreplace")
    whole = labels.dtype.kind in "uifb" and np.all((labels >= 0) & (labels < 2**62) & (labels % 1 == 0))
    if not (whole or labels.dtype.kind == "U"):
        raise UsageError(f"{origin} must have names, or whole numbers from 0, as labels.")
    return labels.astype(np.int64) if whole else labels


def _numbered(
    origin: object, labels: Array, names: list[str] | None, reading: Reading
) -> tuple[Indices, list[str]]:
    used, dense = np.unique(labels, return_inverse=True)
    if len(used) > limits.CLASSES:
        raise UsageError(f"{origin} has {len(used):,} classes, over the limit of {limits.CLASSES:,}.")
    if labels.dtype.kind == "U":
        texts = [class_name(str(text).strip()) for text in used]
        names = names or sorted_classes(texts)
        numbers = match_classes(texts, names)
        if strangers := [text for text, number in zip(texts, numbers, strict=True) if number is None]:
            raise UsageError(
                f"{origin} has the labels {format_list(strangers)}, which its classes lack. Add them."
            )
        return np.array(numbers)[dense], names
    needed = int(used[-1]) + 1
    if names is not None and len(names) >= needed:
        return labels, names
    if names is not None and len(names) != len(used):
        raise UsageError(f"{origin} names {len(names)} classes, but the labels need {needed}. Add the rest.")
    if len(used) == needed:
        return labels, [str(number) for number in used]
    if names is None and reading.keep_labels and needed <= limits.CLASSES:
        if used[0] > 0:
            warn(f"The labels start at {used[0]}, but are taken as class numbers, which start at 0.")
        return labels, [str(number) for number in range(needed)]
    warn(
        f"Only the labels {format_list(used)} occur, so they are numbered 0 to {len(used) - 1}, in that "
        "order."
    )
    return dense, names or [str(number) for number in used]
