"""Files that a user names as outputs. One that exists is replaced only if the same work wrote it.

What was written is recorded in the cache, by content, so it works for any format and a file carries no mark.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.files import cache_folder, write_atomically, write_json


@dataclass(frozen=True)
class OutputFile:
    """Creating one refuses a path that holds something else, so create it before the work."""

    path: Path
    maker: str
    """What writes it. For a file that is expensive to make again, also what it is made from."""
    force: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    """Recorded with it, for `record_of`."""

    def __post_init__(self) -> None:
        if self.path.is_dir():
            raise UsageError(f"{self.path} is a folder. Give the name of a file.")
        holds_something = self.path.exists() and self.path.stat().st_size
        if holds_something and not self.force and record_of(self.path).get("maker") != self.maker:
            raise UsageError(
                f"{self.path} exists, and this command did not write it. Choose another name, or add --force "
                "to replace it."
            )

    def write(self, content: str | bytes) -> None:
        write_atomically(self.path, content)
        self.record()

    def record(self) -> None:
        """Call this once the file is in place, if `write` did not put it there."""
        with contextlib.suppress(OSError):  # without a cache, replacing it needs --force
            write_json(_record_path(self.path), {"maker": self.maker, **self.details})


def record_of(path: Path) -> dict[str, Any]:
    """What was recorded when this machine wrote a file with the content of `path`, or nothing."""
    try:
        return dict(json.loads(_record_path(path).read_bytes()))
    except (OSError, ValueError):
        return {}


def _record_path(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_folder() / "written" / hashlib.file_digest(file, "sha256").hexdigest()[:32]
