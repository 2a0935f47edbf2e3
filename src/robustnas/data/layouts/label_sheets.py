"""Label files: tables of images and their classes, and perhaps their splits."""

import functools
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.core.notices import warn
from robustnas.core.sheets import WORKBOOK_EXTENSIONS, Sheet, decoded_text, find_sheets
from robustnas.data.classes import class_name, label_key
from robustnas.data.dataset import Role
from robustnas.data.entries import Entry, Listing
from robustnas.data.images import is_image
from robustnas.data.layouts.columns import (
    LABELS,
    PATHS,
    Labels,
    cell_key,
    headings_among,
    label_text,
    one_hot_labels,
    sheet_labels,
    sheet_roles,
)
from robustnas.data.layouts.finder import Finder, beside
from robustnas.data.reading import Choices, Reading
from robustnas.data.split_names import role_among, role_of

SHEET_EXTENSIONS = (".csv", ".tsv", ".jsonl", *WORKBOOK_EXTENSIONS)
_ROWS_TRIED = 20
_LINE = re.compile(r'(.{1,1000}?\.[A-Za-z]{3,4}"?|[^\s,;]+)[\s,;]+(.+)')


@dataclass(frozen=True)
class LabelFile:
    sheet: Sheet
    paths: str
    """The heading of the column of images."""
    role: Role | None
    """The split that its name, its tab or its folder gives."""
    finds_images: bool

    @classmethod
    def of(cls, sheet: Sheet, role: Role | None, finder: Finder, reading: Reading) -> Self:
        """With the column, of those headed like one of images, that finds most."""
        role, hits = role or role_of(sheet.tab), {}
        for heading in headings_among(
            sheet.header, [reading.choices.path] if reading.choices.path else PATHS
        ):
            cells = _tried(sheet.texts(heading))
            hits[heading] = sum(
                bool(finder.find(sheet.path.parent, cell, role or "train")) for cell in cells if cell
            )
            if hits[heading] == len(cells):
                break
        best = max(hits, key=hits.__getitem__)
        return cls(sheet, best, role, hits[best] > 0)

    def one_hot(self, reading: Reading) -> Labels | None:
        return None if reading.choices.label else one_hot_labels(self.sheet, self.paths)

    def labels(self, reading: Reading) -> tuple[Labels | None, list[Role] | None, str | None]:
        """Also each row's split, and the column that gives it."""
        labels = self.one_hot(reading)
        header = ["" if labels and heading in labels.headings else heading for heading in self.sheet.header]
        roles, split_column = sheet_roles(replace(self.sheet, header=header), reading)
        return labels or sheet_labels(self.sheet, (self.paths, split_column), reading), roles, split_column

    @property
    def names_labels(self) -> bool:
        return self.sheet.find(*LABELS) is not None


def _tried(cells: list[str]) -> list[str]:
    return cells[:: max(len(cells) // _ROWS_TRIED, 1)]


def label_sheets(path: Path, reading: Reading, *, fill_merged: bool = True) -> list[Sheet]:
    """The tables in `path` that have a column of images. Only a workbook can have several."""
    choices = reading.choices
    paths, labels = [choices.path] if choices.path else PATHS, [choices.label] if choices.label else LABELS
    find = functools.partial(find_sheets, path, encoding=choices.encoding, fill_merged=fill_merged)
    return find(paths, labels) or find(paths)


def without_row_numbers(file: LabelFile, finder: Finder, reading: Reading) -> LabelFile:
    """A column of numbers may only count the rows, though 7.jpg exists. File names come first."""
    sheet, numbers = file.sheet, [label_text(cell) for cell in _tried(file.sheet.texts(file.paths))]
    if reading.choices.path or not all(cell.isdecimal() for cell in numbers if cell):
        return file
    for place, heading in enumerate(sheet.header):
        names = [
            cell.replace("\\", "/").rpartition("/")[2] for cell in _tried([row[place] for row in sheet.rows])
        ]
        stems = [name.rpartition(".")[0].lstrip("0") for name in names]
        if heading and all(map(is_image, names)) and stems != [cell.lstrip("0") for cell in numbers]:
            named = LabelFile.of(sheet, file.role, finder, replace(reading, choices=Choices(path=heading)))
            if named.finds_images:
                return named
            raise UsageError(
                f"{sheet.name} names its images in {heading!r}, such as {sheet.texts(heading)[0]}, but those "
                f"files are not there. Put them beside it, or if {file.paths!r} holds their names, give "
                f"{reading.option(f'path={file.paths}')}."
            )
    return file


def headerless_sheet(path: Path, reading: Reading) -> Sheet | None:
    """Lines such as `cat/1.jpg 0`: an image and then its label, after a space or any other separator."""
    text, encoding = decoded_text(path, reading.choices.encoding)
    lines = [
        (at, line.strip()) for at, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#")
    ]
    rows = {
        at: [cell.strip('"') for cell in found.groups()]
        for at, line in lines
        if (found := _LINE.fullmatch(line))
    }
    if rows and all(is_image(Path(label).name) for _, label in rows.values()):
        rows = {at: row[::-1] for at, row in rows.items()}
    if (
        lines
        and not is_image(Path(rows.get(lines[0][0], [""])[0]).name)
        and any(is_image(Path(r[0]).name) for r in rows.values())
    ):
        rows.pop(lines.pop(0)[0], None)  # a header after all
    if not rows or 2 * len(rows) < len(lines):
        return None
    header, cells = ["path", "label"], [rows.get(at, [line, ""]) for at, line in lines]
    fields = [
        re.split(r"\s*[,;\t]\s*" if re.search(r"[,;\t]", label) else r"(?<=\d) +(?=\d)", label)
        for _, label in cells
    ]
    if len(widths := set(map(len, fields))) == 1 and (width := widths.pop()) > 1:
        header = ["path", *(f"column{number}" for number in range(2, width + 2))]
        cells = [[row[0], *rest] for row, rest in zip(cells, fields, strict=True)]
    return Sheet(path, header, cells, [at for at, _ in lines], encoding=encoding)


def list_label_files(origin: Path, files: list[LabelFile], finder: Finder, reading: Reading) -> Listing:
    """The images of one label file, or of one for each split."""
    labelled, split_column = [], None
    for file in files:
        labels, roles, column = file.labels(reading)
        if labels and any(labels.texts):
            labelled.append((file, labels, roles))
            split_column = split_column or (column if roles else None)
        elif len(files) == 1:
            raise UsageError(f"{file.sheet.path} has no labels. Add a column named label.")
        else:
            warn(f"{file.sheet.name} has no labels, and is left out.")
    if any(file.role == "train" for file, _, _ in labelled):  # they overrule a file of all the images
        labelled = [each for each in labelled if each[0].role]
    places = Counter((file.role or "train", file.sheet.path.parent) for file, _, _ in labelled)
    if not labelled or max(places.values()) > 1:
        raise UsageError(
            f"{origin} has several label files ({format_list(file.sheet.name for file in files)}), but not "
            "one for each split. Give one of them, with a split column if needed."
        )
    entries = [entry for each in labelled for entry in _entries(*each, split_column, finder, reading)]
    if len(labelled) == 1 and labelled[0][2] is None and reading.choices.split is None:
        entries = _split_by_folder(entries, finder.root)
    names = format_list(Path(file.sheet.name).relative_to(finder.root) for file, _, _ in labelled)
    encodings = sorted({file.sheet.encoding for file, _, _ in labelled} - {"", "ascii"})
    read_as = f" (read as {format_list(encodings)})" if encodings else ""
    layout = f"{names}{read_as}, with classes from {labelled[0][1].source}"
    return Listing(
        _one_spelling(sorted(entries)),
        layout,
        split_column=split_column,
        numbered=all(entry.label.isdecimal() for entry in entries),
    )


def _entries(
    file: LabelFile,
    labels: Labels,
    roles: list[Role] | None,
    split_column: str | None,
    finder: Finder,
    reading: Reading,
) -> list[Entry]:
    sheet, home = file.sheet, file.sheet.path.parent
    entries: dict[str, Entry] = {}
    unlabelled = []
    others = {h: at for at, h in enumerate(sheet.header) if h and h not in (file.paths, *labels.headings)}
    key = functools.cache(cell_key)
    for row, (cell, label) in enumerate(zip(sheet.texts(file.paths), labels.texts, strict=True)):
        if "\n" in cell + label:
            raise sheet.fault(row, "a quote is opened and not closed on its line. Close or remove it")
        if not (cell and label):
            for path in finder.find(home, cell, file.role or "train")[:1] if cell else ():
                reading.omitted[path] = "its row has no label"
            unlabelled.append(f"line {sheet.lines[row]} ({cell})" if cell else f"line {sheet.lines[row]}")
            continue
        role = roles[row] if roles else file.role or "train"
        found = finder.find(home, cell, role, label) or [str(beside(home, cell))]
        if len(found) > 1:
            raise sheet.fault(row, f"{excerpt(cell)} may be {found[0]} or {found[1]}. Write its whole path")
        cells = tuple(
            (h, (str if h == split_column else key)(sheet.rows[row][at])) for h, at in others.items()
        )
        earlier = entries.setdefault(found[0], Entry(found[0], label, role, cells))
        if (label_key(earlier.label), earlier.role) != (label_key(label), role):
            raise sheet.fault(row, f"{excerpt(cell)} was listed before with another label or split. Keep one")
    if unlabelled:
        warn(
            f"{sheet.name} has no path or no label in {len(unlabelled):,} of its rows, which are left out: "
            f"{format_list(unlabelled, 10)}."
        )
    if none := sum(entry.label == "None" for entry in entries.values()):
        warn(f"'None' is a class of {none:,} images. If it means no label, empty it.")
    return list(entries.values())


def _split_by_folder(entries: list[Entry], root: Path) -> list[Entry]:
    """One table without a split column may still list `train/...` and `test/...`."""
    roles: dict[tuple[Path, str], Role | None] = {}
    for entry in entries:
        folder = Path(entry.path).parent
        if (folder, entry.label) not in roles:
            parts = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
            names = (part for part in parts if label_key(part) != label_key(entry.label))
            roles[folder, entry.label] = role_among(names)
    if "train" not in roles.values() or len(set(roles.values()) - {None}) < 2:
        return entries
    return [entry._replace(role=roles[Path(entry.path).parent, entry.label] or "train") for entry in entries]


def _one_spelling(entries: list[Entry]) -> list[Entry]:
    """Typed labels that differ only in case are one class, unless they are letters, as `A` and `a` are."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(entry.label for entry in entries).most_common():
        spellings.setdefault(label_key(label) if len(label) > 1 else label, []).append(label)
    merged = [labels for labels in spellings.values() if len(set(map(class_name, labels))) > 1]
    if merged:
        listed = format_list(" and ".join(labels) for labels in merged)
        warn(f"These labels differ only in case, and are read as one class: {listed}.")
    commonest = {label: labels[0] for labels in spellings.values() for label in labels}
    return [entry._replace(label=commonest[entry.label]) for entry in entries]


def with_columns(listing: Listing, files: list[LabelFile], finder: Finder) -> Listing:
    """A table that gives no classes may still say which patient or object each image shows."""
    cells = {}
    for file in files:
        sheet = file.sheet
        others = {heading: at for at, heading in enumerate(sheet.header) if heading and heading != file.paths}
        for cell, row in zip(sheet.texts(file.paths), sheet.rows, strict=True):
            if cell and len(found := finder.find(sheet.path.parent, cell, file.role or "train")) == 1:
                cells[found[0]] = tuple((heading, cell_key(row[at])) for heading, at in others.items())
    return listing._replace(
        entries=[entry._replace(cells=cells.get(entry.path, ())) for entry in listing.entries]
    )
