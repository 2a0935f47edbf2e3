"""Tables as Markdown, CSV and LaTeX. Whatever a user named stays text in each."""

import csv
import io
import re
import textwrap
from collections.abc import Sequence

from robustnas.reports.table import Cell, Column, Table, printable

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "ε": r"$\varepsilon$",
    "π": r"$\pi$",
    "∞": r"$\infty$",
    "°": r"$^\circ$",
}


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|<>*`\[\]])", r"\\\1", text)

    header = [escaped(", ".join(filter(None, parts))) for parts in zip(*table.header(), strict=True)]
    body = [[escaped(cell) for cell in row] for row in table.body()]
    rule = ["---:" if column.form else "---" for column in table.columns]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    if table.notes:
        lines += ["", *(escaped(printable(note)) for note in table.notes)]
    return "\n".join(lines) + "\n"


def comma_separated(table: Table) -> str:
    """The table alone, without its notes or details, so that any program can read it."""

    def field(column: Column, cell: Cell) -> str:
        text = printable(column.text(cell))
        # A spreadsheet would run a text that starts like a formula.
        return f"'{text}" if isinstance(cell, str) and text.startswith(("=", "+", "-", "@")) else text

    content = io.StringIO()
    rows = ([column.heading for column in table.columns], *table.rows)
    csv.writer(content, lineterminator="\n").writerows(map(field, table.columns, row) for row in rows)
    return content.getvalue()


def latex(table: Table) -> str:
    """A `tabular` that needs no package. The notes come first, as comments to make a caption of."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in printable(text))

    def field(column: Column, cell: Cell) -> str:
        text = column.text(cell)
        return escaped(text if cell is None or isinstance(cell, str) else text.replace("-", "−"))

    def line(row: Sequence[Cell]) -> str:
        return " & ".join(map(field, table.columns, row)) + r" \\"

    alignment = "".join("r" if column.form else "l" for column in table.columns)
    return "\n".join(
        [
            *(f"% {part}" for note in table.notes for part in textwrap.wrap(escaped(note), 100)),
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\hline",
            *map(line, table.header()),
            r"\hline",
            *map(line, table.rows),
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )
