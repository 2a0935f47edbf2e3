"""What `evaluate` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import evaluation_lines


def summary(result: Result) -> Iterator[str]:
    yield from evaluation_lines(result)
