"""Reads text and CSV files as people and spreadsheets save them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustnas.core import limits
from robustnas.core.errors import UsageError, excerpt, unknown

_HEADER_SEARCH_ROWS = 50
_MISSING = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER_NOISE = str.maketrans({"\u2212": "-", " ": "", "\u00a0": "", "\u202f": "", "'": "", "%": ""})


def read_text(path: Path) -> str:
    """A file's text, whichever common encoding and line ending it has."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limits.TABLE_BYTES:
        raise UsageError(f"{path} is over the limit of {limits.TABLE_BYTES // 2**20} MiB. Use a part of it.")
    raw = path.read_bytes()
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UsageError(f"{path} is a workbook or an archive, not text. Save or unpack it as CSV.")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in raw[:2]:
        encodings = ["utf-16-be" if raw[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = raw.decode(encoding).rstrip("\x1a\0")
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    raise UsageError(f"{path} is not a text file. Save it as UTF-8.")


def fold_heading(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class Sheet:
    """Rows of trimmed cells under a header. `lines` holds each row's line in the file."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str = ","

    def find(self, *names: str) -> str | None:
        """The heading of the first of `names` that is a column."""
        matches = (h for name in names for h in self.header if h and fold_heading(h) == fold_heading(name))
        return next(matches, None)

    def texts(self, name: str) -> list[str]:
        places = [p for p, heading in enumerate(self.header) if fold_heading(heading) == fold_heading(name)]
        if not places:
            raise unknown(f"column of {self.path.name}", name, filter(None, self.header))
        if len(places) > 1:
            raise UsageError(f"{self.path} has {len(places)} columns named {name!r}. Rename all but one.")
        return [row[places[0]] for row in self.rows]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column's values, with NaN where a cell is empty. A percent sign is dropped, not applied."""
        cells = [
            "" if text.casefold() in _MISSING else text.translate(_NUMBER_NOISE) for text in self.texts(name)
        ]
        decimal_comma = self._has_decimal_comma(name, cells)
        values = np.full(len(cells), math.nan)
        for place, cell in enumerate(cells):
            try:
                plain = cell.replace(".", "").replace(",", ".") if decimal_comma else cell.replace(",", "")
                values[place] = float(plain or "nan")
            except ValueError:
                raise self.fault(
                    place, f"{excerpt(cell)} in {name!r} is not a number. Mend or empty it"
                ) from None
        return values

    def fault(self, row: int, cause: str) -> UsageError:
        return UsageError(f"{self.path}, line {self.lines[row]}: {cause.rstrip('.')}.")

    def _has_decimal_comma(self, name: str, cells: list[str]) -> bool:
        commas = [place for place, cell in enumerate(cells) if "," in cell]
        if not commas:
            return False
        grouped = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
        points = [p for p, cell in enumerate(cells) if "." in cell and cell.rfind(".") > cell.rfind(",")]
        if all(grouped.fullmatch(cells[place]) for place in commas):
            if points or any(cells[place].count(",") > 1 for place in commas):
                return False
            if self.delimiter == "," and len(commas) < sum(map(bool, cells)):
                raise self.fault(
                    commas[0], f"{cells[commas[0]]} in {name!r} is ambiguous. Use a decimal point"
                )
        elif points:
            raise self.fault(points[0], f"{name!r} mixes decimal points with decimal commas. Use one kind")
        return True


def find_sheet(path: Path, *required: Sequence[str]) -> Sheet | None:
    """The table whose header has one name from each of `required`, if the file has such a header."""
    text = read_text(path)
    wanted = [{fold_heading(name) for name in names} for names in required]
    found: list[tuple[int, int, str]] = []
    for delimiter in ",;\t|":
        for number, line in enumerate(text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS]):
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if all(names & {fold_heading(cell) for cell in cells} for names in wanted):
                found.append((-len(cells), number, delimiter))
    if not found:
        return None
    _, number, delimiter = min(found, key=lambda candidate: candidate[:2])
    return _parse(path, text.split("\n", number)[-1], number, delimiter)


def _parse(path: Path, text: str, skipped_lines: int, delimiter: str) -> Sheet:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    sheet = Sheet(path, [cell.strip() for cell in next(reader)], [], [], delimiter)
    width = len(sheet.header)
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw]
            is_comment = bool(row) and row[0].startswith("#") and not any(row[1:]) and width > 1
            if not any(row) or row == sheet.header or is_comment:
                continue
            sheet.lines.append(skipped_lines + reader.line_num)
            if any(row[width:]):
                raise sheet.fault(-1, f"it has more cells than the header. Quote any that hold {delimiter!r}")
            if len(sheet.rows) == limits.TABLE_ROWS:
                raise UsageError(f"{path} is over the limit of {limits.TABLE_ROWS:,} rows. Use a part of it.")
            sheet.rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {skipped_lines + reader.line_num}: {error}. Check its quotes."
        ) from None
    if not sheet.rows:
        raise UsageError(f"{path} has a header but no rows.")
    return sheet
