"""The images that release 0.1 listed, in its order. Its splits were cut by position in that list.

Its run folders, supernets and models depend on this, mistakes and all.
"""

from pathlib import Path

from robustnas.core.errors import UsageError
from robustnas.core.sheets import find_sheet
from robustnas.data.entries import Entry, Listing
from robustnas.data.folders import class_entries, files_in, subfolders
from robustnas.data.layouts.columns import OLD_LABELS, OLD_PATHS, OLD_SPLITS, label_text
from robustnas.data.layouts.finder import beside
from robustnas.data.pictures import is_heic
from robustnas.data.split_names import PLAIN_ROLES


def _readable(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not is_heic(entry.path)]


def list_folders(folder: Path) -> Listing:
    named = [(part, PLAIN_ROLES.get(part.name.strip().lower())) for part in subfolders(folder)]
    parts = [(part, role) for part, role in named if role and subfolders(part)] or [(folder, "train")]
    entries = [entry for part, role in parts for entry in class_entries(part, role)]
    return Listing(_readable(entries), "a folder a class")


def label_file_in(folder: Path) -> Path | None:
    tables = files_in(folder, ".csv", ".tsv")
    return next((path for path in tables if find_sheet(path, OLD_PATHS, OLD_LABELS)), None)


def list_label_file(path: Path) -> Listing:
    sheet = (
        find_sheet(path, OLD_PATHS, OLD_LABELS) if path.suffix.lower() in (".csv", ".tsv", ".txt") else None
    )
    if sheet is None:
        raise UsageError(f"{path} is not data that the earlier release of this run could read. Check --data.")
    columns = [sheet.find(*names) for names in (OLD_PATHS, OLD_LABELS, OLD_SPLITS)]
    files, labels, roles = (sheet.texts(name) if name else [""] * len(sheet.rows) for name in columns)
    entries: dict[str, Entry] = {}
    for file, label, role in zip(files, labels, roles, strict=True):
        if file and label:
            found = str(beside(path.resolve().parent, file))
            entries.setdefault(found, Entry(found, label_text(label), PLAIN_ROLES.get(role.lower(), "train")))
    return Listing(_readable(sorted(entries.values())), path.name)
