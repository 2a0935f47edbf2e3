"""Finds the images under a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robustnas.data.dataset import Role
from robustnas.data.entries import Entry
from robustnas.data.pictures import is_picture

_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def files_in(folder: Path, *endings: str) -> list[Path]:
    matches = (path for path in folder.iterdir() if path.name.lower().endswith(endings))
    return sorted(path for path in matches if path.is_file() and not is_hidden(path.name))


@dataclass(frozen=True)
class Tree:
    """A folder's own files, and its subfolders: `children` if they hold images, or else `empty`."""

    path: Path
    pictures: list[str]
    other_files: list[str]
    children: list["Tree"]
    empty: list["Tree"]

    @classmethod
    def of(cls, folder: Path, above: frozenset[Path] = frozenset()) -> "Tree":
        tree, above = cls(folder, [], [], [], []), above | {folder.resolve()}
        with os.scandir(folder) as listing:
            items = sorted((item for item in listing if not is_hidden(item.name)), key=lambda item: item.name)
        for item in items:
            if not item.is_dir():
                (tree.pictures if is_picture(item.name) else tree.other_files).append(item.path)
            elif Path(item.path).resolve() not in above:  # a link may lead back up
                try:
                    child = cls.of(Path(item.path), above)
                except PermissionError:  # such as lost+found
                    child = cls(Path(item.path), [], [], [], [])
                (tree.children if child.pictures or child.children else tree.empty).append(child)
        return tree

    @property
    def name(self) -> str:
        return self.path.name

    def all_pictures(self) -> Iterator[str]:
        yield from self.pictures
        for child in self.children:
            yield from child.all_pictures()

    def all_other_files(self) -> Iterator[str]:
        yield from self.other_files
        for child in (*self.children, *self.empty):
            yield from child.all_other_files()

    def unwrapped(self) -> "Tree":
        """Past any folders that hold just one folder of folders, as `seg_train/seg_train/CLASS` does."""
        if len(self.children) == 1 and self.children[0].children and not self.children[0].pictures:
            return self.children[0].unwrapped()
        return self


def pictures_under(folder: Path) -> list[str]:
    return sorted(Tree.of(folder.resolve()).all_pictures())


def class_entries(folder: Path, role: Role) -> list[Entry]:
    return [Entry(path, group.name, role) for group in subfolders(folder) for path in pictures_under(group)]
