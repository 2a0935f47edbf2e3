"""What `analyze` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import analysis_lines


def summary(result: Result) -> Iterator[str]:
    yield from analysis_lines(result)
