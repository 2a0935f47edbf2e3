"""Data given in Python: a torch Dataset, a pair of arrays, or those by split."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from robustnas.core.errors import UsageError, excerpt, first_line, format_list
from robustnas.core.isolation import seeded
from robustnas.data.batches import class_names_of, items_of
from robustnas.data.classes import match_classes
from robustnas.data.dataset import ROLES, Role, Split
from robustnas.data.entries import Source
from robustnas.data.hashing import Hashes, hash_images
from robustnas.data.images import fitted, is_grey, resize_image
from robustnas.data.layouts.arrays import Array, as_bytes, channels_last, from_arrays
from robustnas.data.reading import Choices, Reading
from robustnas.data.sizes import LARGEST_DEFAULT_SIDE, natural_size
from robustnas.data.split_names import role_of


def read_objects(data: Any, reading: Reading) -> Source:
    """Everything is read once, into memory."""
    parts = _by_split(data)
    names = class_names_of(next(iter(parts.values())))
    if all(map(_is_pair, parts.values())):
        pairs = {role: (_array(images), _array(labels)) for role, (images, labels) in parts.items()}
        return from_arrays("The data", pairs, names, reading, "arrays in memory")
    with seeded(0):  # a random transform must give the same images each time, or none would keep its split
        items = {role: _Items(part, reading) for role, part in parts.items()}
    sizes = [size for part in items.values() for size in part.sizes]
    # Arrays of one size were made so on purpose. Images are sized as files are.
    uniform = len(set(sizes)) == 1 and not any(part.has_pil_images for part in items.values())
    size = reading.size or (sizes[0] if uniform else natural_size(sizes, reading))
    channels = max(image.shape[2] for part in items.values() for image in part.images)
    pairs = {role: (part.stacked(size, channels), _array(part.labels)) for role, part in items.items()}
    as_stacked = replace(reading, size=size, choices=Choices(channels="last"))
    source = from_arrays("The data", pairs, names, as_stacked, "a data set in memory")
    splits = {role: replace(split, contents=items[role].hashes()) for role, split in source.splits.items()}
    return replace(source, splits=splits)


def with_matched_classes(source: Source, data: Any) -> Source:
    """Each split may number the classes in its own way, as when its folder lacks one."""
    splits = dict(source.splits)
    for role, part in _by_split(data).items():
        names, labels = class_names_of(part), splits[role].labels
        if names and names != source.classes and class_names_of(next(iter(_by_split(data).values()))):
            numbers = np.array(
                [-1 if number is None else number for number in match_classes(names, source.classes)]
            )
            if labels.max() >= len(names) or (numbers[labels] < 0).any():
                raise UsageError(
                    f"The {role} data has the classes {format_list(names)}, which are not all among those of "
                    f"the training data: {format_list(source.classes)}. Give both the same classes."
                )
            splits[role] = replace(splits[role], labels=numbers[labels])
    return replace(source, splits=splits)


def _is_pair(data: Any) -> bool:
    """Whether it is (images, labels), rather than two items or two splits."""
    return (
        isinstance(data, tuple | list)
        and len(data) == 2
        and (hasattr(data[0], "shape") or (isinstance(data[0], list) and len(data[0]) > 2))
    )


def _by_split(data: Any) -> dict[Role, Any]:
    if isinstance(data, Mapping):
        roles = {role_of(str(name)): part for name, part in data.items()}
        if not roles or None in roles or len(roles) < len(data):
            raise UsageError(f"Name the data's splits train, validation and test, not {excerpt(list(data))}.")
        return {role: roles[role] for role in ROLES if role in roles}
    if isinstance(data, tuple) and len(data) == 2 and not _is_pair(data):
        return {"train": data[0], "test": data[1]}  # as Keras returns them
    return {"train": data}


def _array(values: Any) -> Array:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UsageError(f"The data is not an array of one shape ({first_line(error)}).") from None


def _pairs_of(data: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(data, Split):
        return zip(data.pixels(), data.labels, strict=True)
    if _is_pair(data):
        return zip(*data, strict=True)
    if isinstance(data, DataLoader):
        return _pairs_of(data.dataset)
    if isinstance(data, np.ndarray | Tensor) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise UsageError(
            "The data must be a name, a path, a torch Dataset or a pair (images, labels), "
            f"not {type(data).__name__}."
        )
    return items_of(data)


class _Items:
    """One split's images, each H×W×C. They become bytes, and shrink, as they are read where they can."""

    def __init__(self, data: Any, reading: Reading) -> None:
        self.images: list[Array] = []
        self.labels: list[Array] = []
        self.sizes: list[tuple[int, int]] = []
        self.has_pil_images = False
        self._hashes: list[int] = []
        self._reading = reading
        for image, label in _pairs_of(data):
            self._add(image)
            self.labels.append(_array(label))
        if not self.images:
            raise UsageError("The data set is empty.")

    def _add(self, given: Any) -> None:
        size = self._reading.size
        if isinstance(given, Image.Image) and not given.mode.startswith(("I", "F")):
            self.has_pil_images = True
            image = fitted(
                self._reading.decoder().flat(given), (1 if is_grey(given) else 3, given.height, given.width)
            )
            if size is None and not self._reading.keeps_size and min(given.size) > LARGEST_DEFAULT_SIDE:
                size = (LARGEST_DEFAULT_SIDE, LARGEST_DEFAULT_SIDE)
        else:
            image = channels_last("The data", _array(given)[None], self._reading)[0].copy()
        in_unit_range = image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1
        pixels = as_bytes(image, (0, 1)) if in_unit_range else image
        self._hashes.append(int(hash_images(pixels[None])[0]))
        self.sizes.append((image.shape[0], image.shape[1]))
        if size and pixels.dtype == np.uint8:
            image = resize_image(pixels, size, self._reading.resizing)
        self.images.append(image)

    def hashes(self) -> Hashes:
        return np.array(self._hashes, dtype=np.uint64)

    def stacked(self, size: tuple[int, int], channels: int) -> Array:
        if len({image.shape for image in self.images}) == 1 and self.images[0].shape[2] == channels:
            return np.stack(self.images)  # resized, if need be, once the scale is known
        stack = np.empty((len(self.images), *size, channels), dtype=np.uint8)
        for target, image in zip(stack, self.images, strict=True):
            usable = image.dtype == np.uint8 or (image.min() >= 0 and image.max() <= 1)
            if not usable or image.shape[2] not in (1, channels):
                raise UsageError(
                    "The data's images differ in shape. Give them one shape, or make them grey or colour, "
                    "as bytes or as floats in [0, 1]."
                )
            target[:] = resize_image(as_bytes(image, (0, 1)), size)
        return stack
