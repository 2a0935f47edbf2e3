"""An append-only log of JSON records, one a line, from which a run is resumed."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable
from robustnas.runs.folder import JOURNAL


class Journal:
    """A last line without its line break was torn by a crash. It is ignored, then written over."""

    def __init__(self, folder: Path, name: str = JOURNAL) -> None:
        self._path = folder / name
        self._whole_bytes: int | None = None

    def records(self) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self._whole_lines(), start=1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise UsageError(
                    f"{self._path}, line {number}, is damaged. Delete that line to measure it again."
                )
            yield record

    def append(self, record: object) -> None:
        """Returns once the record is on disk."""
        if self._whole_bytes is None:
            self._whole_bytes = sum(map(len, self._whole_lines()))
        line = (json.dumps(jsonable(record)) + "\n").encode()
        with self._path.open("ab") as file:
            file.truncate(self._whole_bytes)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._whole_bytes += len(line)

    def _whole_lines(self) -> Iterator[bytes]:
        if self._path.exists():
            with self._path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))
