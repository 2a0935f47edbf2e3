"""What `score` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, aligned
from robustnas.reports import tables


def summary(result: Result) -> Iterator[str]:
    yield from aligned(tables.score_table(result["rows"]))
    for number, row in enumerate(result["rows"], start=1):
        yield from (f"Row {number}, {proxy}: {cause}." for proxy, cause in row["failures"].items())
