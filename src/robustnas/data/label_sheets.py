"""A CSV of picture paths and labels, with an optional split column."""

import re
import unicodedata
from pathlib import Path

from robustnas.core.errors import UsageError, excerpt
from robustnas.core.progress import log
from robustnas.core.sheets import Sheet, find_sheet
from robustnas.data.dataset import Source
from robustnas.data.decoded import Entry, from_entries, label_key, role_of
from robustnas.data.pictures import Wanted

SHEET_ENDINGS = (".csv", ".tsv", ".txt")
_PATHS = ("path", "file", "filename", "filepath", "image", "image_path", "image_name", "img")
_LABELS = ("label", "class", "class_name", "category", "target")


def label_sheets_in(folder: Path) -> list[Path]:
    tables = sorted(p for p in folder.iterdir() if p.suffix.lower() in (".csv", ".tsv") and p.name[0] != ".")
    return [path for path in tables if find_sheet(path, _PATHS, _LABELS)]


def read_label_sheet(path: Path, wanted: Wanted) -> Source:
    sheet = find_sheet(path, _PATHS, _LABELS)
    if sheet is None:
        raise UsageError(
            f"{path} needs a header row with a path column ({', '.join(_PATHS)}) "
            f"and a label column ({', '.join(_LABELS)})."
        )
    columns = [sheet.find(*names) for names in (_PATHS, _LABELS, ("split", "subset", "set"))]
    files, labels, roles = (sheet.texts(name) if name else [""] * len(sheet.rows) for name in columns)
    entries: dict[str, Entry] = {}
    for row, (file, label, role_name) in enumerate(zip(files, labels, roles, strict=True)):
        role = role_of(role_name or "train")
        if not (file and label):
            log.warning("%s", sheet.fault(row, "the path or the label is empty, so the row is left out"))
            continue
        if role is None:
            raise sheet.fault(row, f"the split {excerpt(role_name)} is not train, val or test")
        # Spreadsheets and data frames turn the label 3 into 3.0.
        entry = Entry(_located(sheet, file), re.sub(r"^(\d+)[.,]0+$", r"\1", label), role)
        earlier = entries.setdefault(entry.path, entry)
        if (label_key(earlier.label), earlier.role) != (label_key(entry.label), entry.role):
            raise sheet.fault(row, f"{excerpt(file)} was listed before with another label or split. Keep one")
    return from_entries(path, sorted(entries.values()), wanted)


def _located(sheet: Sheet, file: str) -> str:
    """The file beside the sheet or in its images folder, however its slashes and accents were saved."""
    slashed = file.replace("\\", "/")
    spellings = dict.fromkeys(
        [file, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    )
    home = sheet.path.resolve().parent
    candidates = [folder / name for folder in (home, home / "images") for name in spellings]
    return str(next((path for path in candidates if path.is_file()), candidates[0]))
