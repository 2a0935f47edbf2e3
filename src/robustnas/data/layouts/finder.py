"""Finds the image that a label file's cell means."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from robustnas.data.dataset import Role
from robustnas.data.layouts.columns import label_text
from robustnas.data.pictures import is_picture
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
    """Without its ending, or the zeros that a spreadsheet drops from a number."""
    stem = name.rpartition(".")[0] if is_picture(name) else label_text(name)
    return stem.lstrip("0") if stem.isdecimal() else stem


class Finder:
    """Looks beside the label file, and then among `pictures`, which are listed only if that fails."""

    def __init__(self, root: Path, pictures: Callable[[], Iterable[str]]) -> None:
        self.root = root
        self.pictures = pictures

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.pictures():
            found[_stem(_parts(path)[-1])].append(path)
        return found

    def find(self, home: Path, cell: str, role: Role, label: str = "") -> list[str]:
        """Every image that the cell may mean: one if all is well."""
        if _is_file(direct := beside(home, cell)):
            return [str(direct)]
        *folders, name = _parts(cell)
        matches = {}
        for path in self._by_stem.get(_stem(name), ()):
            *places, file = _parts(path.removeprefix(str(self.root)))
            shared = min(len(places), len(folders))
            # The cell may have more folders in front, from another machine, or fewer; but no others.
            same_folders = places[len(places) - shared :] == folders[len(folders) - shared :]
            if same_folders and (file == name or not is_picture(name)):
                matches[path] = places, file
        preferences: list[Callable[[str, list[str], str], bool]] = [
            lambda path, places, file: Path(path).is_relative_to(home),
            lambda path, places, file: role in map(role_of, places),
            lambda path, places, file: label.casefold() in places,
            lambda path, places, file: file.rpartition(".")[0] == name,
        ]
        for prefers in preferences:
            if len(matches) > 1:
                matches = {path: each for path, each in matches.items() if prefers(path, *each)} or matches
        return list(matches)
