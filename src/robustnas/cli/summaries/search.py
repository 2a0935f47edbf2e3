"""What `search` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, aligned
from robustnas.reports import tables


def summary(result: Result) -> Iterator[str]:
    yield from aligned(tables.candidate_table(result["top"]))
    counts = "{evaluations} candidates, {bounded} of them only bounded and {failures} failed".format(**result)
    yield f"\n{counts}. Stopped because {result['stopped']}."
