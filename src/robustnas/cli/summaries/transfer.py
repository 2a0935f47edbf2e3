"""What `transfer` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import transfer_lines


def summary(result: Result) -> Iterator[str]:
    yield from transfer_lines(result)
