"""What `correlate` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import correlation_lines


def summary(result: Result) -> Iterator[str]:
    yield from correlation_lines(result)
    if result["report"]:
        yield f"\nScatter plots  {result['report']}"
