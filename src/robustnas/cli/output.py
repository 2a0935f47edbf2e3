"""What summaries share. The tables of results are in `reports.terminal`."""

from typing import Any

from robustnas.reports.table import Column, Table

Result = dict[str, Any]


def aligned(rows: list[list[str]]) -> list[str]:
    """Rows of text as lines. Nothing is cut or wrapped, so a path can be copied whole."""
    return Table([Column(text) for text in rows[0]], rows[1:]).lines() if rows else []
