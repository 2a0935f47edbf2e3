"""What the cache remembers about a folder's images. Its files only grow, so readers are never upset."""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustnas.core.files import cache_folder, replacing
from robustnas.core.seeds import digest
from robustnas.data.hashing import Hashes


def cache_of(origin: Path) -> Path:
    folder = cache_folder() / "decoded" / digest(origin.resolve())[:24]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(inputs: Sequence[object], compute: Callable[[], Sequence[Any]]) -> list[NDArray[Any]]:
    """The arrays that `compute` gives. `inputs` must hold all that they depend on."""
    key = hashlib.sha256()
    for each in inputs:
        key.update(
            hashlib.sha256(each.tobytes() if isinstance(each, np.ndarray) else ascii(each).encode()).digest()
        )
    path = cache_folder() / "computed" / f"{key.hexdigest()[:32]}.npz"
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return [stored[name] for name in stored.files]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        arrays = [np.asarray(each) for each in compute()]
    with contextlib.suppress(OSError), replacing(path) as scratch:  # arrays load without a writable cache
        np.savez(scratch, *arrays)
    return arrays


def file_stamps(paths: Iterable[str]) -> Hashes:
    """A number for each file, which changes whenever the file does."""

    def stamp(path: str) -> int:
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path takes longer than the call)
            state = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            state = path
        return int.from_bytes(hashlib.sha256(os.fsencode(state)).digest()[:8], "little")

    return np.fromiter(map(stamp, paths), dtype=np.uint64)


@dataclass(frozen=True)
class RecordFile:
    """Records of one size. A file that is missing, empty or cut short just holds fewer."""

    path: Path
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.path.stat().st_size // self.dtype.itemsize if self.path.exists() else 0

    def read(self) -> NDArray[Any]:
        count = len(self)
        return np.fromfile(self.path, self.dtype, count) if count else np.empty(0, self.dtype)

    def keep(self, count: int) -> None:
        with self.path.open("ab") as file:
            file.truncate(count * self.dtype.itemsize)

    def append(self, records: NDArray[Any]) -> None:
        """The caller holds the folder's lock."""
        self.keep(len(self))
        with self.path.open("ab") as file:
            file.write(records.tobytes())
