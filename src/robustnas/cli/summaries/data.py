"""What `data` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.data.summary import overview_lines


def summary(result: Result) -> Iterator[str]:
    yield from overview_lines(result)
    if result["skipped"]:
        yield f"Skipped {len(result['skipped']):,}"
        yield from (f"  {cause}" for cause in result["skipped"])
    if result["sheet"]:
        yield f"Sheet   {result['sheet']}"
