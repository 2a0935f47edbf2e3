"""Splits whose images are made only when they are read, and making them ready."""

from dataclasses import dataclass, replace

import numpy as np

from robustnas.core.resizing import Resizing
from robustnas.core.seeds import derive_rng
from robustnas.data.dataset import Indices, Pixels, Split
from robustnas.data.decoded import ImageFiles
from robustnas.data.images import resize_image


@dataclass(frozen=True)
class Resized:
    """The images of `original` at another size."""

    original: Split
    size: tuple[int, int]
    resizing: Resizing

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.original), *self.size, self.original.image_shape[0]

    def __getitem__(self, rows: Indices) -> Pixels:
        images = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        for place in range(len(rows)):
            image = self.original.subset(rows[place : place + 1]).pixels()[0]
            images[place] = resize_image(image, self.size, self.resizing)
        return images


def identified(split: Split) -> Split:
    """`split` with its hashes, for which JPEG files need not be decoded. Unreadable files drop out."""
    if split.contents is not None:
        return split
    if isinstance(split.store, ImageFiles):
        return split.store.identified(split)
    original = split.store.original.subset(split.rows) if isinstance(split.store, Resized) else split
    return replace(split, contents=original.hashes())


def readable(split: Split) -> Split:
    """`split` with its hashes, and its files decoded, so that reading it cannot fail."""
    return split.store.decoded(split) if isinstance(split.store, ImageFiles) else identified(split)


def ready(split: Split) -> Split:
    """Like `readable`, and also quick to read again and again."""
    return readable(split).in_memory() if isinstance(split.store, Resized | Joined) else readable(split)


@dataclass(frozen=True)
class Joined:
    """The images of several splits, one after another."""

    parts: list[Split]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        channels, height, width = self.parts[0].image_shape
        return sum(map(len, self.parts)), height, width, channels

    def __getitem__(self, rows: Indices) -> Pixels:
        images, start = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8), 0
        for part in self.parts:
            inside = (start <= rows) & (rows < start + len(part))
            images[inside] = part.subset(rows[inside] - start).pixels()
            start += len(part)
        return images


def concatenated(parts: list[Split]) -> Split:
    """The images of all the `parts`, one after another."""
    if len(parts) == 1:
        return parts[0]
    labels = np.concatenate([part.labels for part in parts])
    is_files = all(part.store is parts[0].store for part in parts) and isinstance(parts[0].store, ImageFiles)
    is_known = not is_files or all(part.contents is not None for part in parts)
    hashes = np.concatenate([identified(part).hashes() for part in parts]) if is_known else None
    known = [part.names for part in parts if part.names is not None]
    names = np.concatenate(known) if len(known) == len(parts) else None
    rows = np.concatenate([part.rows for part in parts]) if is_files else np.arange(len(labels))
    return replace(
        parts[0],
        store=parts[0].store if is_files else Joined(parts),
        rows=rows,
        labels=labels,
        contents=hashes,
        names=names,
    )


def joined(parts: list[Split]) -> Split:
    """The images of all the `parts`, mixed."""
    whole = concatenated(parts)
    return whole.subset(derive_rng("all").permutation(len(whole)))
