"""What `score` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import score_lines


def summary(result: Result) -> Iterator[str]:
    yield from score_lines(result)
