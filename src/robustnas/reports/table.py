"""A table of numbers, which become text only when it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rich.cells import cell_len

_LONGEST_ALIGNED = 44


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Sequence[float] | None = None
    signed: bool = False
    """Whether it is a difference, which shows its sign."""

    def covers_everything(self) -> bool:
        """Whether a share's interval covers all that is possible. Cut at both ends, it has lost its width."""
        return self.interval is not None and self.interval[0] <= -self.signed and self.interval[1] >= 1


Cell = str | int | float | Estimate | None


def estimate(value: float | None, interval: Sequence[float] | None, *, signed: bool = False) -> Cell:
    return None if value is None else Estimate(value, interval, signed)


@dataclass(frozen=True)
class Column:
    heading: str
    form: str | None = None
    """The format of its numbers. A column of text has none."""
    scale: float = 1
    missing: str = ""
    plus_minus: bool = False
    """Whether its intervals are symmetric, and so shown by their half-width."""
    detail: str = ""
    """A second line of the heading, such as an attack's radius."""

    def number(self, value: float, sign: str = "") -> str:
        return format(value * self.scale, f"{sign}{self.form or ''}")

    def parts(self, cell: Cell) -> tuple[str, str]:
        """A cell's text, and its interval's."""
        if cell is None:
            return self.missing, ""
        if isinstance(cell, str):
            return cell, ""
        if not isinstance(cell, Estimate):
            return self.number(cell), ""
        sign = "+" if cell.signed else ""
        value = self.number(cell.value, sign)
        if cell.interval is None:
            return value, ""
        low, high = cell.interval
        if self.plus_minus and not cell.covers_everything():
            return value, f"± {self.number(max(cell.value - low, high - cell.value))}"
        return value, f"({self.number(low, sign)} to {self.number(high, sign)})"

    def text(self, cell: Cell) -> str:
        return " ".join(self.parts(cell)).strip()


def percentages(heading: str, *, missing: str = "n/a", plus_minus: bool = False, detail: str = "") -> Column:
    """A column of fractions, shown in percent."""
    return Column(f"{heading} (%)", ".2f", 100, missing, plus_minus, detail)


def counts(heading: str) -> Column:
    return Column(heading, ",")


def printable(text: object) -> str:
    """One line, without the control characters and undecodable bytes that a user's names may hold."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in str(text))


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = field(default_factory=list)
    """Sentences that define its terms. They go wherever it goes."""
    title: str = ""
    is_listing: bool = False
    """If so, a terminal prints no headings, so that each line is one record."""

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.columns)) if any(row[n] not in (None, "") for row in self.rows)]
        rows = [[row[n] for n in kept] for row in self.rows]
        return replace(self, columns=[self.columns[n] for n in kept], rows=rows)

    def shortened(self, most_rows: int) -> "Table":
        if len(self.rows) <= most_rows:
            return self
        notes = [f"The first {most_rows} of {len(self.rows):,} rows.", *self.notes]
        return replace(self, rows=self.rows[:most_rows], notes=notes)

    def header(self) -> list[list[str]]:
        """The headings, then their details if there are any."""
        lines = [[printable(c.heading) for c in self.columns], [printable(c.detail) for c in self.columns]]
        return lines if any(lines[1]) else lines[:1]

    def body(self) -> list[list[str]]:
        return [
            [printable(column.text(cell)) for column, cell in zip(self.columns, row, strict=True)]
            for row in self.rows
        ]

    def has_intervals(self) -> list[bool]:
        """For each column. Intervals are aligned apart, so that the values stay in line."""
        return [any(c.parts(row[n])[1] for row in self.rows) for n, c in enumerate(self.columns)]

    def lines(self) -> list[str]:
        """Aligned for a terminal. Nothing is cut or wrapped, so an architecture can be copied whole."""
        header, columns = [] if self.is_listing else self.header(), []
        for number, column in enumerate(self.columns):
            parts = [column.parts(row[number]) for row in self.rows]
            texts = [printable(text) for text, _ in parts]
            if any(interval for _, interval in parts):
                intervals = _padded([interval for _, interval in parts], right=False)
                texts = [f"{text} {interval}" for text, interval in zip(texts, intervals, strict=True)]
            columns.append(_padded([*(line[number] for line in header), *texts], right=bool(column.form)))
        return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _padded(texts: list[str], *, right: bool) -> list[str]:
    width = min(max(map(cell_len, texts)), _LONGEST_ALIGNED)
    spaces = [" " * (width - cell_len(text)) for text in texts]
    return [space + text if right else text + space for text, space in zip(texts, spaces, strict=True)]
