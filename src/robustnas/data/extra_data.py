"""Generated images that fill a share of every batch (Wang et al., 2023). They are read from disk."""

import math
import shutil
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from robustnas.core.errors import UsageError, first_line, format_list
from robustnas.core.files import cache_folder, replacing
from robustnas.core.notices import warn
from robustnas.core.progress import progress
from robustnas.core.seeds import digest
from robustnas.data.cache import cached
from robustnas.data.copies import copy_groups
from robustnas.data.dataset import ROLES, Dataset, DiskImages, Split
from robustnas.data.hashing import hash_images
from robustnas.data.stores import concatenated
from robustnas.data.thumbnails import Thumbnails

_KEYS = (("image.npy", "label.npy"), ("images.npy", "labels.npy"))
_IMAGES_AT_ONCE = 100_000


@dataclass(frozen=True)
class ExtraData:
    split: Split
    identity: str
    """A digest of the arrays' sizes and checksums, wherever the file lies."""


def with_extra_data(path: Path, dataset: Dataset) -> tuple[Dataset, ExtraData]:
    """The extra images, and `dataset` without the validation and test images that they hold copies of."""
    extra = _read(path, dataset)
    if dataset.reader is not None:  # a stored run keeps its splits
        return dataset, extra
    held = concatenated([dataset.validation, dataset.test])
    (leaked,) = cached(
        ["extra data", 1, extra.identity, held.fingerprint()], lambda: [_copied(held, extra.split)]
    )
    if dataset.inventory:
        groups = dataset.inventory.groups[dataset.inventory.rows_of(held)]
        leaked = np.isin(groups, groups[leaked])
    kept, counts = {}, []
    for role, marks in zip(ROLES[1:], np.split(leaked, [len(dataset.validation)]), strict=True):
        if marks.all():
            raise UsageError(
                f"{path} holds copies of all the {role} images of {dataset.name}. Remove them from it."
            )
        kept[role] = dataset.splits[role].subset(np.flatnonzero(~marks))
        counts += [f"{marks.sum():,} {role}"] if marks.any() else []
    if not counts:
        return dataset, extra
    warn(f"Left out {' and '.join(counts)} images, since {path} holds copies of them or of their group.")
    left_out = dataset.left_out + len(dataset.test) - len(kept["test"])
    changed = replace(dataset, validation=kept["validation"], test=kept["test"], left_out=left_out)
    return replace(changed, withheld=held.hashes()[leaked]), extra


def _copied(held: Split, extra: Split) -> NDArray[np.bool_]:
    """Which of the `held` images have a copy in `extra`, which is compared with them a part at a time."""
    grey, found = Thumbnails.of(held.chunks()).grey, np.zeros(len(held), dtype=bool)
    exact = np.concatenate([*map(hash_images, held.chunks())])  # as resized, like the extra images
    with progress("Comparing the extra images with the test images", len(extra)) as advance:
        for start in range(0, len(extra), _IMAGES_AT_ONCE):
            part = extra.subset(slice(start, start + _IMAGES_AT_ONCE))
            both = np.concatenate([grey, Thumbnails.of(part.chunks()).grey])
            groups = copy_groups(both, np.concatenate([held.labels, part.labels]))
            found |= np.isin(groups[: len(held)], groups[len(held) :]) | np.isin(exact, part.hashes())
            advance(len(part))
    return found


def _read(path: Path, dataset: Dataset) -> ExtraData:
    """An .npz with `image` (N×H×W×C bytes) and `label`. Its images are unpacked into the cache once."""
    try:
        with zipfile.ZipFile(path) as archive:
            keys = next((pair for pair in _KEYS if set(pair) <= set(archive.namelist())), None)
            if keys is None:
                raise ValueError(f"it must hold image and label, but holds {format_list(archive.namelist())}")
            identity = digest([(archive.getinfo(key).CRC, archive.getinfo(key).file_size) for key in keys])[
                :20
            ]
            with archive.open(keys[1]) as member:
                labels = np.lib.format.read_array(member, allow_pickle=False).ravel()
            _check_labels(labels, len(dataset.classes))
            channels, height, width = dataset.image_shape
            store = DiskImages(cache_folder() / "extra" / identity, (len(labels), height, width, channels))
            _unpack(archive, keys[0], store)
    except (
        FileNotFoundError,
        IsADirectoryError,
        zipfile.BadZipFile,
        ValueError,
        EOFError,
        zlib.error,
    ) as error:
        raise UsageError(f"{path} cannot serve as --extra-data: {first_line(error)}.") from None
    return ExtraData(Split.of(store, labels), identity)


def _check_labels(labels: NDArray[np.integer], classes: int) -> None:
    if not (len(labels) and labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < classes):
        raise ValueError(
            f"its labels must be whole numbers from 0 to {classes - 1}, as the data's classes are"
        )


def _unpack(archive: zipfile.ZipFile, key: str, store: DiskImages) -> None:
    with archive.open(key) as member:
        npy = np.lib.format
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        )
        shape, by_columns, dtype = read_header(member)
        if by_columns or dtype != np.uint8 or store.shape not in (shape, (*shape, 1)):
            raise ValueError(f"its images are {dtype} shaped {shape}, but must be uint8 shaped {store.shape}")
        store.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{store.path}.lock"):
            if not (store.path.exists() and store.path.stat().st_size == math.prod(shape)):
                with replacing(store.path) as scratch, scratch.open("wb") as file:
                    shutil.copyfileobj(member, file)
                    if file.tell() != math.prod(shape):
                        raise ValueError("its images are cut short")
