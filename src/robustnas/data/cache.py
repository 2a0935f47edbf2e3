"""What the cache remembers about a folder's images. Its files only grow, so readers are never upset."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustnas.core.files import cache_folder
from robustnas.core.seeds import digest
from robustnas.data.hashing import Hashes


def cache_of(origin: Path) -> Path:
    folder = cache_folder() / "decoded" / digest(origin.resolve())[:24]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def file_stamps(paths: Iterable[str]) -> Hashes:
    """A number for each file, which changes whenever the file does."""

    def stamp(path: str) -> int:
        try:
            status = Path(path).stat()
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
