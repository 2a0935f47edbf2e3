"""What `analyze` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, aligned
from robustnas.reports import tables


def summary(result: Result) -> Iterator[str]:
    for kind, operations in result["cells"].items():
        yield f"The {kind} cell, in the top {result['top']} of {result['candidates']}:"
        yield from [*aligned(tables.operation_table(operations)), ""]
