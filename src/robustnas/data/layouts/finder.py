"""Finds the image that a label file's cell means."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from robustnas.core.archives import ARCHIVE_EXTENSIONS, unpacked
from robustnas.data.dataset import Role
from robustnas.data.folders import Tree, files_in
from robustnas.data.images import is_image
from robustnas.data.layouts.columns import label_text
from robustnas.data.split_names import role_of


def beside(home: Path, cell: str) -> Path:
    """The file in `home` or in its images folder, however its slashes and accents were saved."""
    slashed = cell.replace("\\", "/")
    spellings = dict.fromkeys([cell, slashed, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD"))])
    candidates = [folder / name for folder in (home, home / "images") for name in spellings]
    return next(filter(_is_file, candidates), candidates[0])


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a cell too long to be a name
        return False


def _parts(path: str) -> list[str]:
    parts = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def _stem(name: str) -> str:
    """Without its extension, or the zeros that a spreadsheet drops from a number."""
    stem = name.rpartition(".")[0] if is_image(name) else label_text(name)
    return stem.lstrip("0") if stem.isdecimal() else stem


def findable_images(tree: Tree) -> Iterator[str]:
    """Kaggle puts train.zip and test.zip beside the label file."""
    yield from tree.all_images()
    if not (tree.images or tree.children):
        for archive in files_in(tree.path, *ARCHIVE_EXTENSIONS):
            yield from Tree.of(unpacked(archive)).all_images()


class _Match(NamedTuple):
    path: str
    places: list[str]
    file: str


class Finder:
    """Looks beside the label file, and then among `images`, which are listed only if that fails."""

    def __init__(self, root: Path, images: Callable[[], Iterable[str]]) -> None:
        self.root = root
        self.images = images
        self._narrowed: dict[tuple[Path, str, Role], tuple[list[_Match], dict[str, list[_Match]]]] = {}

    @classmethod
    def of(cls, tree: Tree) -> "Finder":
        return cls(tree.path, lambda: findable_images(tree))

    @functools.cached_property
    def _by_stem(self) -> dict[tuple[str, ...], list[_Match]]:
        """Each image under its stem, and under its stem with its folder."""
        found: dict[tuple[str, ...], list[_Match]] = defaultdict(list)
        for path in self.images():
            *places, file = _parts(path.removeprefix(str(self.root)))
            for key in ((_stem(file),), (_stem(file), "".join(places[-1:]))):
                found[key].append(_Match(path, places, file))
        return dict(found)

    def find(self, home: Path, cell: str, role: Role, label: str = "") -> list[str]:
        """Every image that the cell may mean: one if all is well."""
        if _is_file(direct := beside(home, cell)):
            return [str(direct)]
        if (home, cell, role) not in self._narrowed:  # a name such as 1.png may be in every class
            matches = self._matches(cell)
            matches = _preferred(matches, lambda match: Path(match.path).is_relative_to(home))
            matches = _preferred(matches, lambda match: role in map(role_of, match.places))
            by_place = defaultdict(list)
            for match in matches:
                for place in set(match.places):
                    by_place[place].append(match)
            self._narrowed[home, cell, role] = matches, by_place
        matches, in_folder = self._narrowed[home, cell, role]
        matches = in_folder.get(label.casefold(), matches)
        return [
            each.path for each in _preferred(matches, lambda m: m.file.rpartition(".")[0] == _parts(cell)[-1])
        ]

    def _matches(self, cell: str) -> list[_Match]:
        *folders, name = _parts(cell)
        keys = [(_stem(name), folders[-1]), (_stem(name), "")] if folders else [(_stem(name),)]
        matches = []
        for match in (match for key in keys for match in self._by_stem.get(key, ())):
            shared = min(len(match.places), len(folders))
            # The cell may have more folders in front, from another machine, or fewer; but no others.
            same_folders = match.places[len(match.places) - shared :] == folders[len(folders) - shared :]
            if same_folders and (match.file == name or not is_image(name)):
                matches.append(match)
        return matches


def _preferred(matches: list[_Match], prefers: Callable[[_Match], bool]) -> list[_Match]:
    return (list(filter(prefers, matches)) if len(matches) > 1 else []) or matches
