"""Label files: tables of images and their classes, and perhaps their splits."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.core.sheets import WORKBOOK_ENDINGS, Sheet, find_sheets
from robustnas.data.classes import class_name, label_key
from robustnas.data.dataset import Role
from robustnas.data.entries import Entry, Listing
from robustnas.data.layouts.columns import LABELS, PATHS, Labels, headings_among, sheet_labels, sheet_roles
from robustnas.data.layouts.finder import Finder, beside
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_among, role_of

SHEET_ENDINGS = (".csv", ".tsv", ".jsonl", *WORKBOOK_ENDINGS)
_ROWS_TRIED = 20


@dataclass(frozen=True)
class LabelFile:
    sheet: Sheet
    paths: str
    """The heading of the column of images."""
    role: Role | None
    """The split that its name, its tab or its folder gives."""
    finds_pictures: bool

    def labels(self, reading: Reading) -> tuple[Labels | None, list[Role] | None]:
        roles, split_column = sheet_roles(self.sheet, reading)
        return sheet_labels(self.sheet, (self.paths, split_column), reading), roles

    @property
    def names_labels(self) -> bool:
        return self.sheet.find(*LABELS) is not None


def open_label_files(path: Path, role: Role | None, finder: Finder, reading: Reading) -> list[LabelFile]:
    """The tables in `path` that have a column of images. Only a workbook can have several."""
    choices = reading.choices
    paths, labels = [choices.path] if choices.path else PATHS, [choices.label] if choices.label else LABELS
    files = []
    for sheet in find_sheets(path, paths, labels) or find_sheets(path, paths):
        own_role = role or role_of(sheet.tab)
        hits = {}
        for heading in headings_among(sheet.header, paths):
            cells = sheet.texts(heading)[:: max(len(sheet.rows) // _ROWS_TRIED, 1)]
            found = (finder.find(path.parent, cell, own_role or "train") for cell in cells if cell)
            hits[heading] = sum(map(bool, found))
            if hits[heading] == len(cells):
                break
        best = max(hits, key=hits.__getitem__)
        files.append(LabelFile(sheet, best, own_role, hits[best] > 0))
    return files


def list_label_files(origin: Path, files: list[LabelFile], finder: Finder, reading: Reading) -> Listing:
    """The images of one label file, or of one for each split."""
    labelled = []
    for file in files:
        labels, roles = file.labels(reading)
        if labels and any(labels.texts):
            labelled.append((file, labels, roles))
        elif len(files) == 1:
            raise UsageError(f"{file.sheet.path} has no labels. Add a column named label.")
        else:
            reading.warnings.append(f"{file.sheet.name} has no labels, and is left out.")
    if any(file.role == "train" for file, _, _ in labelled):  # they overrule a file of all the images
        labelled = [each for each in labelled if each[0].role]
    places = Counter((file.role or "train", file.sheet.path.parent) for file, _, _ in labelled)
    if not labelled or max(places.values()) > 1:
        raise UsageError(
            f"{origin} has several label files ({format_list(file.sheet.name for file in files)}), but "
            "not one for each split. Give one of them, with a split column if needed."
        )
    entries = [entry for each in labelled for entry in _entries(*each, finder, reading)]
    if len(labelled) == 1 and labelled[0][2] is None and reading.choices.split is None:
        entries = _split_by_folder(entries, finder.root)
    names = format_list(Path(file.sheet.name).relative_to(finder.root) for file, _, _ in labelled)
    return Listing(
        _one_spelling(sorted(entries), reading), f"{names}, with classes from {labelled[0][1].source}"
    )


def _entries(
    file: LabelFile, labels: Labels, roles: list[Role] | None, finder: Finder, reading: Reading
) -> list[Entry]:
    sheet, home = file.sheet, file.sheet.path.parent
    entries: dict[str, Entry] = {}
    unlabelled = []
    for row, (cell, label) in enumerate(zip(sheet.texts(file.paths), labels.texts, strict=True)):
        if "\n" in cell + label:
            raise sheet.fault(row, "a quote is opened and not closed on its line. Close or remove it")
        if not (cell and label):
            unlabelled.append(f"line {sheet.lines[row]} ({cell})" if cell else f"line {sheet.lines[row]}")
            continue
        role = roles[row] if roles else file.role or "train"
        found = finder.find(home, cell, role, label) or [str(beside(home, cell))]
        if len(found) > 1:
            raise sheet.fault(row, f"{excerpt(cell)} may be {found[0]} or {found[1]}. Write its whole path")
        earlier = entries.setdefault(found[0], Entry(found[0], label, role))
        if (label_key(earlier.label), earlier.role) != (label_key(label), role):
            raise sheet.fault(row, f"{excerpt(cell)} was listed before with another label or split. Keep one")
    if unlabelled:
        reading.warnings.append(
            f"{sheet.name} has no path or no label in {len(unlabelled):,} of its rows, which are left out: "
            f"{format_list(unlabelled, 10)}."
        )
    if none := sum(entry.label == "None" for entry in entries.values()):
        reading.warnings.append(f"'None' is a class of {none:,} images. If it means no label, empty it.")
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


def _one_spelling(entries: list[Entry], reading: Reading) -> list[Entry]:
    """Typed labels that differ only in case are one class, unless they are letters, as `A` and `a` are."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(entry.label for entry in entries).most_common():
        spellings.setdefault(label_key(label) if len(label) > 1 else label, []).append(label)
    merged = [labels for labels in spellings.values() if len(set(map(class_name, labels))) > 1]
    if merged:
        listed = format_list(" and ".join(labels) for labels in merged)
        reading.warnings.append(f"These labels differ only in case, and are read as one class: {listed}.")
    commonest = {label: labels[0] for labels in spellings.values() for label in labels}
    return [entry._replace(label=commonest[entry.label]) for entry in entries]


def quietly(reading: Reading) -> Reading:
    """For trying a reading whose remarks may not be wanted."""
    return replace(reading, warnings=[], skipped=[])
