"""What `transfer` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, aligned
from robustnas.reports import tables


def summary(result: Result) -> Iterator[str]:
    yield from aligned(tables.transfer_table(result["accuracy"]))
