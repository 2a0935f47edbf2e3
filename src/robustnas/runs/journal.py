"""An append-only log of JSON records, one a line, from which a run is resumed."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.progress import log
from robustnas.core.seeds import digest
from robustnas.runs.folder import JOURNAL, MANIFEST, RunFolder

_MARK_LENGTH = 12


class Journal:
    """Each line carries a checksum, and names its folder and the `source` that it was measured on.

    `source` is for what the folder's settings do not settle, such as the digest of weights trained there.
    A last line without its line break was torn by a crash. It is ignored, then written over.
    """

    def __init__(self, folder: Path, name: str = JOURNAL, *, source: str | None = None) -> None:
        self.path = folder / name
        self._source = source
        run = RunFolder.read(folder) if (folder / MANIFEST).exists() else None
        self._run = digest(run and run.identity, name)[:_MARK_LENGTH]
        self._needs_marks = run is not None and run.has_checksums
        self._whole_bytes: int | None = None

    def records(self) -> Iterator[dict[str, Any]]:
        return (record for _, record in self.numbered_records())

    def numbered_records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each record as it was appended, with its line number. Those of another source are left out."""
        for number, line in enumerate(self._whole_lines(), start=1):
            if line.strip():
                record = self._verified(number, line)
                if not self._is_stale(record):
                    marks = ("run", "source", "traceback")
                    yield number, {key: value for key, value in record.items() if key not in marks}

    def append(self, record: object) -> None:
        """Returns once the record is on disk."""
        if self._whole_bytes is None:
            self._whole_bytes = sum(map(len, self._whole_lines()))
        marked = jsonable(record) | {"run": self._run}
        if self._source is not None:
            marked["source"] = self._source
        line = (json.dumps(marked | {"checksum": digest(marked)[:_MARK_LENGTH]}) + "\n").encode()
        with self.path.open("ab") as file:
            file.truncate(self._whole_bytes)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._whole_bytes += len(line)

    def set_aside(self, *, only_stale: bool = False) -> None:
        """Move the records, or only those of another source, to NAME.stale, where nothing reads them."""
        if only_stale and self._source is None:
            return
        kept: list[bytes] = []
        stale: list[bytes] = []
        for number, line in enumerate(self._whole_lines(), start=1):
            if line.strip():
                keeps = only_stale and not self._is_stale(self._verified(number, line))
                (kept if keeps else stale).append(line)
        if stale:
            log.info("The figures in %s belong to other weights, and are measured again.", self.path)
            with self.path.with_name(f"{self.path.name}.stale").open("ab") as file:
                file.writelines(stale)
            write_atomically(self.path, b"".join(kept))
            self._whole_bytes = None

    def damaged(self, number: int) -> UsageError:
        return UsageError(f"{self.path}, line {number}, is damaged. Delete that line to measure it again.")

    def _verified(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict) or not record:
            raise self.damaged(number)
        if "checksum" in record or "run" in record:
            if record.pop("checksum", None) != digest(record)[:_MARK_LENGTH]:
                raise self.damaged(number)
            if record.get("run") != self._run:
                raise UsageError(
                    f"{self.path}, line {number}, was written for another run or another file. "
                    "Restore this run's own journal, or delete it to measure everything in it again."
                )
        elif self._needs_marks:
            raise self.damaged(number)
        return record

    def _is_stale(self, record: dict[str, Any]) -> bool:
        """A record of release 0.1 names no source. Whoever replaces its weights must set it aside."""
        return self._source is not None and record.get("source", self._source) != self._source

    def _whole_lines(self) -> Iterator[bytes]:
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))
