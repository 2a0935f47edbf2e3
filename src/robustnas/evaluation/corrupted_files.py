"""Reads CIFAR-10-C and CIFAR-100-C as published: a tar file, or the folder inside it.

There is one `.npy` file a corruption, which holds the test images five times over, from severity 1 to 5,
and `labels.npy`. Nothing is unpacked, and only the images that are asked for are read.
"""

import os
import re
import tarfile
import tokenize
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from robustnas.attacks.corruptions import STANDARD, HeldOut
from robustnas.core.errors import UsageError, first_line
from robustnas.core.registry import fold_name
from robustnas.data.dataset import Dataset, Indices, Split

SEVERITIES = 5
_NAMES = ("labels", *STANDARD, *get_args(HeldOut))
_ARCHIVE = re.compile(r"cifar[-_]?100?[-_]?c\b.*\.(tar|tgz|gz|zip)$", re.IGNORECASE)
_CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR_100 = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster
man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck
pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger
tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""


@dataclass(frozen=True)
class _Stored:
    """An `.npy` file, which begins `offset` bytes into `path`."""

    name: str
    path: Path
    offset: int = 0

    def array(self) -> NDArray[Any]:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                np.lib.format.read_magic(file)
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
                start = file.tell()
            if dtype.kind not in "iu":
                raise ValueError(f"it holds {dtype}, not integers")
            return np.memmap(self.path, dtype, "r", start, shape, "F" if by_column else "C")
        except (ValueError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise UsageError(
                f"{self.name} is damaged, cut short or not as published ({first_line(error)}). "
                "Download it again."
            ) from None


class CorruptedFiles:
    def __init__(self, path: Path, stored: dict[str, _Stored]) -> None:
        if "labels" not in stored:
            raise UsageError(f"{path} has corrupted images, but no labels.npy. Put the published one there.")
        self._stored = stored
        self.corruptions = [name for name in _NAMES[1:] if name in stored]
        self.count = len(self._checked(self.corruptions[0])) // SEVERITIES
        """Images at each severity."""
        self.labels = self._labels()
        folder = PurePosixPath(stored["labels"].name).parent.name
        is_hundred = self.labels.max() >= 10 or fold_name(folder) == "cifar100c"
        self.name = "CIFAR-100-C" if is_hundred else "CIFAR-10-C"
        self.classes = (_CIFAR_100 if is_hundred else _CIFAR_10).split()

    @classmethod
    def find(cls, data: object) -> "CorruptedFiles | None":
        """The files, if that is what DATA is."""
        if not isinstance(data, str | Path):
            return None
        path = Path(data).expanduser()
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a text too long for a path
            stored = _in_folder(path)
        else:
            stored = _in_tar(path) if _ARCHIVE.match(path.name) and path.is_file() else {}
        return cls(path, stored) if stored.keys() - {"labels"} else None

    def dataset(self) -> Dataset:
        """Its test split has a label for every row of a file, for matching them to a model's classes."""
        every_row = Split.of(self._checked(self.corruptions[0]), self.labels)
        nothing = every_row.subset(slice(0))
        return Dataset(self.name, nothing, nothing, every_row, self.classes, True)

    def split(self, corruption: str, severity: int, labels: Indices, most: int | None = None) -> Split:
        """The first `most` images at one severity. `labels` has one for every row of a file."""
        images = self._checked(corruption)
        if len(images) != len(labels):
            raise UsageError(
                f"{self._stored[corruption].name} has {len(images):,} images, but there are {len(labels):,} "
                "labels. Download it again."
            )
        rows = (severity - 1) * self.count + np.arange(self.count)[:most]
        return Split(images, rows, labels[rows])

    def _checked(self, corruption: str) -> NDArray[np.uint8]:
        images = self._stored[corruption].array()
        if (
            images.dtype != np.uint8
            or images.shape[1:] != (32, 32, 3)
            or len(images) % SEVERITIES
            or not images.size
        ):
            raise UsageError(
                f"{self._stored[corruption].name} holds {images.dtype} shaped {images.shape}. The published "
                "files hold bytes shaped N×32×32×3, where N counts the same images at five severities."
            )
        return images

    def _labels(self) -> Indices:
        labels = np.array(self._stored["labels"].array(), dtype=np.int64)
        fits = labels.shape in ((self.count,), (SEVERITIES * self.count,))
        if not fits or labels.min() < 0 or labels.max() >= 100:
            raise UsageError(
                f"{self._stored['labels'].name} must hold {SEVERITIES * self.count:,} labels from 0 to 99, "
                f"one for each image of {self.corruptions[0]}.npy. Download it again."
            )
        return np.resize(labels, SEVERITIES * self.count)  # some copies list them only once


def _in_folder(path: Path) -> dict[str, _Stored]:
    """The folder itself, or the one that unpacking made inside it."""
    inner = [each for each in (path / "CIFAR-10-C", path / "CIFAR-100-C") if each.is_dir()]
    if len(inner) == 2:
        raise UsageError(f"{path} holds both CIFAR-10-C and CIFAR-100-C. Give one of them as --data.")
    files = {name: (inner[0] if inner else path).resolve() / f"{name}.npy" for name in _NAMES}
    return {name: _Stored(file.as_posix(), file) for name, file in files.items() if file.is_file()}


def _in_tar(path: Path) -> dict[str, _Stored]:
    if path.suffix.lower() != ".tar":
        raise UsageError(f"{path} is compressed. Unpack it and give the folder, or give the published .tar.")
    try:
        with tarfile.open(path, "r:") as archive:
            members = {PurePosixPath(each.name).name: each for each in archive if each.isfile()}
    except tarfile.TarError as error:
        raise UsageError(
            f"{path} is damaged or cut short ({first_line(error)}). Download it again."
        ) from None
    found = {name: members[f"{name}.npy"] for name in _NAMES if f"{name}.npy" in members}
    return {name: _Stored(f"{path}/{each.name}", path, each.offset_data) for name, each in found.items()}
