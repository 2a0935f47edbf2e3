"""What `correlate` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, aligned
from robustnas.reports import tables


def summary(result: Result) -> Iterator[str]:
    for target, proxies in result["targets"].items():
        yield from [f"Against {target}, n = {result['n']}:", *aligned(tables.agreement_table(proxies)), ""]
    if result["report"]:
        yield f"Scatter plots  {result['report']}"
