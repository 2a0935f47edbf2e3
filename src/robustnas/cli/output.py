"""Calls a job with a command's options, and prints its result as JSON or for reading."""

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import Any

import robustnas

Result = dict[str, Any]
_LONGEST_ALIGNED = 44


def perform(job: str, options: dict[str, Any], summary: Callable[[Result], Iterable[str]]) -> None:
    """`options` are the job's arguments, and `as_json`."""
    from robustnas.core.files import jsonable
    from robustnas.core.progress import log, show_progress
    from robustnas.training.ranks import is_follower

    as_json = options.pop("as_json")
    if not is_follower():
        show_progress()
    with redirect_stdout(sys.stderr):  # a user's model or plug-in may print
        result = jsonable(getattr(robustnas, job)(**options))
    if is_follower():
        return
    for warning in result.get("warnings", ()):
        if not warning.startswith("Skipped "):  # those were named as the data was read
            log.warning("%s", warning)
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(summary(result)))


def aligned(rows: list[list[str]]) -> list[str]:
    """A table as lines. Nothing is cut or wrapped, so an architecture can be copied whole."""
    widths = [min(max(map(len, column)), _LONGEST_ALIGNED) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def evaluation_lines(evaluation: Result) -> list[str]:
    from robustnas.reports.tables import evaluation_table

    return [
        *aligned(evaluation_table(evaluation)),
        f"Measured on {evaluation['images']:,} test images.",
        *evaluation["notes"],
    ]


def network_lines(result: Result) -> list[str]:
    return [
        f"Architecture  {result['arch']}",
        f"Size          {result['params']:,} parameters, {result['macs']:,} MACs",
        "",
    ]
