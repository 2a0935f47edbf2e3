"""Labelled images, held as bytes in memory or on disk, and served as float batches."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustnas.core.seeds import derive_rng
from robustnas.networks.graph import Shape

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]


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

    store: Pixels | DiskImages
    rows: Indices
    labels: Indices

    @classmethod
    def of(cls, store: Pixels | DiskImages, labels: NDArray[np.integer] | list[int]) -> "Split":
        return cls(store, np.arange(len(labels)), np.asarray(labels, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def image_shape(self) -> Shape:
        _, height, width, channels = self.store.shape
        return channels, height, width

    def subset(self, places: Indices | slice) -> "Split":
        return Split(self.store, self.rows[places], self.labels[places])

    def sample(self, count: int, seed: int) -> "Split":
        """Up to `count` images in a seeded order. A smaller count gives the first of a larger one."""
        return self.subset(derive_rng(seed, "sample").permutation(len(self))[:count])

    def pixels(self) -> Pixels:
        return self.store[self.rows]

    def in_memory(self) -> "Split":
        """A copy that holds only its own images, to send to another process."""
        return Split.of(self.pixels(), self.labels)

    def tensors(self, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
        return to_floats(torch.from_numpy(self.pixels()).to(device)), torch.tensor(self.labels, device=device)

    def batches(self, size: int, device: torch.device | str = "cpu") -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self), size):
            yield self.subset(slice(start, start + size)).tensors(device)

    def fingerprint(self) -> str:
        """Tells one set of images from another, wherever it is stored. It reads up to 2,000 of them."""
        content = hashlib.sha256(self.labels.tobytes())
        spaced = self.rows[:: len(self) // 1000 or 1]
        for start in range(0, len(spaced), 50):
            content.update(self.store[spaced[start : start + 50]].tobytes())
        return content.hexdigest()[:16]


@dataclass(frozen=True)
class Source:
    """What a reader found. Missing splits are cut from `train` afterwards."""

    train: Split
    test: Split | None
    classes: list[str]
    validation: Split | None = None
    cropped: bool = False
    """Whether pictures were cropped to the centre, as for ImageNet, rather than resized whole."""
    skipped: list[str] = field(default_factory=list)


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

    @property
    def image_shape(self) -> Shape:
        return self.train.image_shape

    def identity(self) -> dict[str, object]:
        """What a run folder records, to refuse a resume on other data."""
        return {
            "image_shape": self.image_shape,
            "classes": len(self.classes),
            "train": self.train.fingerprint(),
            "test": self.test.fingerprint(),
        }


def hold_out(split: Split, share: float, most: int, seed: int) -> tuple[Split, Split]:
    """Cut a share of every class from `split`. Each class keeps an image, and gives one if it has two."""
    order = derive_rng(seed, "hold out", share).permutation(len(split))
    share = min(share, most / len(split))
    held = np.zeros(len(split), dtype=bool)
    for label in np.unique(split.labels):
        members = order[split.labels[order] == label]
        held[members[: min(max(round(share * len(members)), 1), len(members) - 1)]] = True
    return split.subset(np.flatnonzero(~held)), split.subset(order[held[order]])
