"""What `search` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import search_lines


def summary(result: Result) -> Iterator[str]:
    yield from search_lines(result)
