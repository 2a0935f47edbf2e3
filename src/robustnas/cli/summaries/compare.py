"""What `compare` prints."""

from collections.abc import Iterator
from pathlib import Path

from robustnas.cli.output import Result


def summary(result: Result, form: str) -> Iterator[str]:
    yield from Path(result["tables"][form]).read_text("utf-8").splitlines()
