"""SVHN's cropped digits (Netzer et al., 2011)."""

from pathlib import Path

from robustnas.core.errors import UsageError, first_line
from robustnas.data.entries import Source
from robustnas.data.layouts.arrays import Array, from_arrays
from robustnas.data.reading import Reading


def _read(path: Path) -> tuple[Array, Array]:
    import scipy.io  # slow to import, and seldom needed

    try:
        content = scipy.io.loadmat(str(path), variable_names=("X", "y"))
        images, labels = content["X"].transpose(3, 0, 1, 2), content["y"]
    except Exception as error:  # scipy raises many types on damaged files
        raise UsageError(
            f"{path} is missing or is not an SVHN file ({first_line(error)}). Download it."
        ) from None
    return images, labels % 10  # the digit 0 has the label 10


def read_svhn(folder: Path, reading: Reading) -> Source | None:
    train, test = folder / "train_32x32.mat", folder / "test_32x32.mat"
    if not (train.exists() or test.exists()):
        return None
    digits = [str(digit) for digit in range(10)]
    return from_arrays(folder, {"train": _read(train), "test": _read(test)}, digits, reading, "SVHN's files")
