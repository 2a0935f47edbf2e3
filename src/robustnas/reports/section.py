"""One subject of a result, which a page, a notebook and a terminal each show in their own way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from robustnas.reports.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result = Mapping[str, Any]
"""A result as JSON. One that an earlier release stored lacks the newer keys."""
Drawing = Callable[[], "Figure"]
"""A figure is drawn only if it is shown, as most commands show none."""


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    """Paragraphs."""
    tables: Sequence[Table] = ()
    figures: Mapping[str, Drawing] = field(default_factory=dict)
    code: str = ""
    picture: bytes = b""

    def shortened(self, most_rows: int) -> "Section":
        return replace(self, tables=[table.shortened(most_rows) for table in self.tables])


@dataclass(frozen=True)
class Headline:
    label: str
    value: str
    detail: str = ""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
