"""Image folders: one folder a class, with or without train, val and test above them."""

import os
from pathlib import Path

from robustnas.core.errors import UsageError
from robustnas.core.progress import log
from robustnas.data.dataset import Source
from robustnas.data.decoded import Entry, Role, from_entries, role_of
from robustnas.data.pictures import Wanted, is_picture


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def pictures_under(folder: Path) -> list[str]:
    found: list[str] = []
    visited = set()
    for root, folders, files in os.walk(folder.resolve(), followlinks=True):
        visited.add(Path(root).resolve())
        folders[:] = [
            name for name in folders if not _hidden(name) and Path(root, name).resolve() not in visited
        ]
        found += [f"{root}{os.sep}{name}" for name in files if is_picture(name)]
    return sorted(found)


def class_entries(folder: Path, role: Role) -> list[Entry]:
    if loose := sum(is_picture(path.name) and path.is_file() for path in folder.iterdir()):
        log.warning("%d pictures directly in %s have no class folder, and are left out.", loose, folder)
    return [Entry(path, group.name, role) for group in subfolders(folder) for path in pictures_under(group)]


def read_folder(folder: Path, wanted: Wanted) -> Source:
    parts = [(part, role) for part in subfolders(folder) if (role := role_of(part.name)) and subfolders(part)]
    if not parts:  # a class may be called "train"
        return from_entries(folder, class_entries(folder, "train"), wanted)
    if all(role != "train" for _, role in parts):
        raise UsageError(
            f"{folder} has a {parts[0][0].name} folder, but no train folder of classes. Add one."
        )
    for other in subfolders(folder):
        if other not in dict(parts):
            log.warning("%s is not a train, val or test folder of classes, and is left out.", other)
    return from_entries(
        folder, [entry for part, role in parts for entry in class_entries(part, role)], wanted
    )
