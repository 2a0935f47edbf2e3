"""Labelled images, held as bytes in memory or on disk, and served as float batches."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustnas.core.seeds import derive_rng
from robustnas.data.hashing import Hashes, hash_images
from robustnas.data.scales import Scale
from robustnas.networks.graph import Shape

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]
Role = Literal["train", "validation", "test"]
ROLES: tuple[Role, ...] = ("train", "validation", "test")
_HASHED_BYTES_AT_ONCE = 2**24
_OLD_FINGERPRINT_LENGTH = 16


class Store(Protocol):
    """N×H×W×C bytes that are not held in memory."""

    @property
    def shape(self) -> tuple[int, int, int, int]: ...

    def __getitem__(self, rows: Indices) -> Pixels: ...


@dataclass(frozen=True)
class DiskImages:
    """Raw N×H×W×C bytes in a file. They are read, not mapped, so that memory stays flat."""

    path: Path
    shape: tuple[int, int, int, int]

    def __getitem__(self, rows: Indices) -> Pixels:
        images = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        with self.path.open("rb") as file:
            for image, row in zip(images, rows, strict=True):
                file.seek(int(row) * image.size)
                if file.readinto(image.data) != image.size:
                    raise OSError(f"The decoded cache {self.path} is cut short. Delete it")
        return images


def to_floats(pixels: Tensor) -> Tensor:
    """N×H×W×C bytes as N×C×H×W floats in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format).div_(255)


@dataclass(frozen=True)
class Split:
    """The images at `rows` of `store`, with their labels."""

    store: Pixels | DiskImages | Store
    rows: Indices
    labels: Indices
    contents: Hashes | None = field(default=None, repr=False)
    """Each image's hash from before it was resized, once that is known."""
    decoding: str = ""
    """How image files became these pixels."""
    legacy: bool = False
    """Whether it was read and cut as release 0.1 did, whose fingerprint it then has."""

    @classmethod
    def of(cls, store: Pixels | Store, labels: NDArray[np.integer] | list[int]) -> "Split":
        return cls(store, np.arange(len(labels)), np.asarray(labels, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def image_shape(self) -> Shape:
        _, height, width, channels = self.store.shape
        return channels, height, width

    def subset(self, places: Indices | slice) -> "Split":
        contents = None if self.contents is None else self.contents[places]
        return replace(self, rows=self.rows[places], labels=self.labels[places], contents=contents)

    def sample(self, count: int, seed: int) -> "Split":
        """Up to `count` images in a seeded order. A smaller count gives the first of a larger one."""
        return self.subset(derive_rng(seed, "sample").permutation(len(self))[:count])

    def limited(self, count: int | None) -> "Split":
        """At most `count` images, for any figure that is measured on a part of the split."""
        return self.subset(slice(count))

    def pixels(self) -> Pixels:
        return self.store[self.rows]

    def in_memory(self) -> "Split":
        """A copy that holds only its own images, to send to another process."""
        return replace(self, store=self.pixels(), rows=np.arange(len(self)))

    def tensors(self, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
        return to_floats(torch.from_numpy(self.pixels()).to(device)), torch.tensor(self.labels, device=device)

    def batches(self, size: int, device: torch.device | str = "cpu") -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self), size):
            yield self.subset(slice(start, start + size)).tensors(device)

    def hashes(self) -> Hashes:
        """A hash of each image's content, which its copies share."""
        if self.contents is not None:
            return self.contents
        step = max(_HASHED_BYTES_AT_ONCE // int(np.prod(self.image_shape)), 1)
        parts = [hash_images(self.store[self.rows[at : at + step]]) for at in range(0, len(self), step)]
        return np.concatenate([np.empty(0, dtype=np.uint64), *parts])

    def fingerprint(self) -> str:
        """Tells these images and labels, in this order, from any others, wherever they are stored."""
        if self.legacy:
            return self._old_fingerprint()
        content = hashlib.sha256(f"{self.image_shape} {self.decoding}".encode())
        content.update(self.labels.tobytes() + self.hashes().tobytes())
        return content.hexdigest()[:20]

    def matches(self, fingerprint: str) -> bool:
        """Whether a stored fingerprint, of this release or of 0.1, is that of these images."""
        return replace(self, legacy=is_old_fingerprint(fingerprint)).fingerprint() == fingerprint

    def _old_fingerprint(self) -> str:
        content = hashlib.sha256(self.labels.tobytes())
        spaced = self.rows[:: len(self) // 1000 or 1]
        for start in range(0, len(spaced), 50):
            content.update(self.store[spaced[start : start + 50]].tobytes())
        return content.hexdigest()[:_OLD_FINGERPRINT_LENGTH]


def is_old_fingerprint(fingerprint: object) -> bool:
    return isinstance(fingerprint, str) and len(fingerprint) == _OLD_FINGERPRINT_LENGTH


@dataclass(frozen=True)
class Source:
    """What a reader found: the splits that the data itself gives. Unsplit data is all in `train`."""

    splits: dict[Role, Split]
    classes: list[str]
    layout: str
    """How it was read, in words."""
    cropped: bool = False
    """Whether images were cropped to the centre, as for ImageNet, rather than resized whole."""
    scale: Scale | None = None


@dataclass(frozen=True)
class Origin:
    """The arguments that load a data set again."""

    data: str | None = None
    """A name, or an absolute path with its settings. None for data that was given in memory."""
    image_size: tuple[int, int] | None = None
    image_channels: int | None = None
    split_seed: int = 0


@dataclass(frozen=True)
class Dataset:
    """Selection uses `validation`. Only final figures may use `test`."""

    name: str
    train: Split
    validation: Split
    test: Split
    classes: list[str]
    flips: bool
    """Whether a mirrored image keeps its class."""
    cropped: bool = False
    skipped: list[str] = field(default_factory=list)
    """Each unreadable file, with the cause."""
    warnings: list[str] = field(default_factory=list)
    """What was skipped, and whatever else may mislead. Loading has logged them."""
    layout: str = ""
    scale: Scale | None = None
    """The stored values that became 0 and 1, if the images were deep or float."""
    origin: Origin = Origin()

    @property
    def image_shape(self) -> Shape:
        return self.train.image_shape

    @property
    def flip_reason(self) -> str:
        return "the classes are not symbols." if self.flips else "the classes are symbols."

    @property
    def splits(self) -> dict[Role, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def identity(self) -> dict[str, object]:
        """What a run folder records, to refuse a resume on other data."""
        fingerprints: dict[str, object] = {role: split.fingerprint() for role, split in self.splits.items()}
        if self.train.legacy:
            del fingerprints["validation"]
        return {"image_shape": self.image_shape, "classes": len(self.classes), **fingerprints}


def by_class(labels: Indices, order: Indices) -> list[Indices]:
    """The places `order`, in one group a class, each keeping that order."""
    keys = labels.astype(np.min_scalar_type(labels.max(initial=0)))[order]  # short keys sort in linear time
    grouping = np.argsort(keys, kind="stable")
    return np.split(order[grouping], np.flatnonzero(np.diff(keys[grouping])) + 1)


def hold_out(split: Split, share: float, most: int, seed: int) -> tuple[Split, Split]:
    """Cut a share of every class by position. Each class keeps an image, and gives one if it has two."""
    order = derive_rng(seed, "hold out", share).permutation(len(split))
    share = min(share, most / len(split))
    held = np.zeros(len(split), dtype=bool)
    for members in by_class(split.labels, order):
        held[members[: min(max(round(share * len(members)), 1), len(members) - 1)]] = True
    return split.subset(np.flatnonzero(~held)), split.subset(order[held[order]])
