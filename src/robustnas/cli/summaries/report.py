"""What `report` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result


def summary(result: Result) -> Iterator[str]:
    yield result["path"]
    yield from result["figures"]
