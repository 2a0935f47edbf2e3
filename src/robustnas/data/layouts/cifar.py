"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in their Python and binary layouts."""

import codecs
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustnas.core.errors import UsageError, first_line
from robustnas.data.dataset import Role
from robustnas.data.entries import Source
from robustnas.data.layouts.arrays import from_arrays, read_names
from robustnas.data.reading import Reading

_IMAGE_BYTES = 3 * 32 * 32
# The functions that numpy's own pickles name, whichever module holds them in this version.
_ARRAY_PARTS: dict[str, Any] = {
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "_reconstruct": np.empty(0).__reduce__()[0],
    "_frombuffer": np.empty(1).__reduce_ex__(5)[0],
    "scalar": np.int64(0).__reduce__()[0],
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _ARRAY_PARTS[name]
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _: codecs.encode(text, "latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _unpickled(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = {_text(key): value for key, value in _ArraysOnly(file, encoding="bytes").load().items()}
        return [content[key] for key in keys]
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UsageError(f"{path} is not a CIFAR file ({first_line(error)}). Download it again.") from None


def _batch(path: Path, fine: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    if not path.is_file():
        raise UsageError(f"{path} is missing. Unpack the whole CIFAR archive, or give the archive itself.")
    if path.suffix != ".bin":
        pixels, labels = map(np.asarray, _unpickled(path, "data", "fine_labels" if fine else "labels"))
    else:
        record = 1 + fine + _IMAGE_BYTES
        raw = np.fromfile(path, dtype=np.uint8)
        rows = raw.reshape(-1, record) if raw.size % record == 0 else np.empty((0, record))
        pixels, labels = rows[:, 1 + fine :], rows[:, int(fine)]
    if pixels.shape[1:] != (_IMAGE_BYTES,) or not len(pixels):
        raise UsageError(f"{path} is cut short, or is not a CIFAR file. Download it again.")
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def read_cifar(folder: Path, reading: Reading) -> Source | None:
    first_files = ("data_batch_1", "data_batch_1.bin", "train", "train.bin")
    first = next((folder / name for name in first_files if (folder / name).is_file()), None)
    if first is None:
        return None
    fine = first.stem == "train"

    def split(*names: str) -> tuple[NDArray[Any], NDArray[Any]]:
        pixels, labels = zip(*(_batch(folder / (name + first.suffix), fine) for name in names), strict=True)
        return np.concatenate(pixels), np.concatenate(labels)

    train = split("train") if fine else split(*(f"data_batch_{number}" for number in range(1, 6)))
    test = split("test" if fine else "test_batch")
    meta = folder / ("meta" if fine else "batches.meta")
    names = read_names(folder / ("fine_label_names.txt" if fine else "batches.meta.txt"))
    if meta.is_file():
        names = [_text(name) for name in _unpickled(meta, "fine_label_names" if fine else "label_names")[0]]
    parts: dict[Role, tuple[NDArray[Any], NDArray[Any]]] = {"train": train, "test": test}
    return from_arrays(folder, parts, names, replace(reading, keep_labels=True), "CIFAR's batches")
