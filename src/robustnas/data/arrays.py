"""A folder with train.npz and test.npz, each holding `images` and `labels`."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustnas.core import limits
from robustnas.core.errors import UsageError, first_line
from robustnas.core.sheets import read_text
from robustnas.data.dataset import Source, Split


def checked_split(origin: Path, images: NDArray[Any], labels: NDArray[Any]) -> Split:
    """Arrays as a split. Images are N×H×W, N×H×W×C or N×C×H×W; bytes, or floats in [0, 1]."""
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or not images.size or images.dtype.kind not in "uif":
        raise UsageError(
            f"{origin} must hold numeric images shaped N×H×W×C, not {images.dtype} {images.shape}."
        )
    if images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = images.transpose(0, 2, 3, 1)
    if images.dtype != np.uint8:
        low, high = images.min(), images.max()
        if images.dtype.kind == "f" and low >= 0 and high <= 1:
            images = np.rint(images * 255)
        elif not (low >= 0 and high <= 255 and np.array_equal(images, np.rint(images))):
            raise UsageError(
                f"{origin} has pixels from {low:g} to {high:g}. Save bytes, or floats in [0, 1]."
            )
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != images.shape[:1]:
        raise UsageError(
            f"{origin} has {len(images)} images but labels shaped {labels.shape}. Give one an image."
        )
    if labels.dtype.kind not in "uifb" or not np.all(
        (labels >= 0) & (labels < limits.CLASSES) & (labels % 1 == 0)
    ):
        raise UsageError(f"{origin} must have whole numbers from 0 to {limits.CLASSES - 1:,} as labels.")
    return Split.of(np.ascontiguousarray(images, dtype=np.uint8), labels)


def class_names(path: Path, *splits: Split) -> list[str]:
    """One name a line of `path`, or numbers if there is no such file."""
    needed = max(int(split.labels.max()) for split in splits) + 1
    if not path.exists():
        return [str(number) for number in range(needed)]
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if len(names) < needed:
        raise UsageError(f"{path} names {len(names)} classes, but the labels need {needed}. Add the rest.")
    return names


def _read_npz(path: Path) -> Split:
    if not path.is_file():
        raise UsageError(f"{path} is missing. The folder needs both train.npz and test.npz.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            found = {name: arrays[name] for name in ("images", "labels") if name in arrays}
            names = list(arrays)
    except (zipfile.BadZipFile, ValueError, EOFError, zlib.error) as error:
        raise UsageError(
            f"{path} is not a readable .npz file ({first_line(error)}). Save it again."
        ) from None
    if len(found) < 2:
        raise UsageError(f"{path} must hold arrays named images and labels, but holds {', '.join(names)}.")
    return checked_split(path, found["images"], found["labels"])


def read_npz_folder(folder: Path) -> Source | None:
    if not any((folder / name).exists() for name in ("train.npz", "test.npz")):
        return None
    train, test = _read_npz(folder / "train.npz"), _read_npz(folder / "test.npz")
    return Source(train, test, class_names(folder / "classes.txt", train, test))
