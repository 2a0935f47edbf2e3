"""The tables and lines that several commands print."""

from typing import Any

from robustnas.reports.tables import evaluation_table

Result = dict[str, Any]
_LONGEST_ALIGNED = 44


def aligned(rows: list[list[str]]) -> list[str]:
    """A table as lines. Nothing is cut or wrapped, so an architecture can be copied whole."""
    widths = [min(max(map(len, column)), _LONGEST_ALIGNED) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def evaluation_lines(evaluation: Result) -> list[str]:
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
