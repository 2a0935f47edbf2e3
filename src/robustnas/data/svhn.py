"""SVHN's cropped digits (Netzer et al., 2011)."""

from pathlib import Path

import scipy.io

from robustnas.core.errors import UsageError, first_line
from robustnas.data.arrays import checked_split
from robustnas.data.dataset import Source, Split


def _read(path: Path) -> Split:
    try:
        content = scipy.io.loadmat(str(path), variable_names=("X", "y"))
        images, labels = content["X"].transpose(3, 0, 1, 2), content["y"]
    except Exception as error:  # scipy raises many types on damaged files
        raise UsageError(
            f"{path} is missing or is not an SVHN file ({first_line(error)}). Download it."
        ) from None
    return checked_split(path, images, labels % 10)  # the digit 0 has the label 10


def read_svhn(folder: Path) -> Source | None:
    train, test = folder / "train_32x32.mat", folder / "test_32x32.mat"
    if not (train.exists() or test.exists()):
        return None
    return Source(_read(train), _read(test), [str(digit) for digit in range(10)])
