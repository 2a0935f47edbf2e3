"""Lists that come with a data set and say which images are in which split, as Food-101's `meta/test.txt`."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import warn
from robustnas.core.sheets import read_text
from robustnas.data.dataset import ROLES, Role
from robustnas.data.entries import Listing
from robustnas.data.images import is_image
from robustnas.data.layouts.finder import Finder
from robustnas.data.reading import Reading
from robustnas.data.split_names import PLAIN_ROLES, role_of, unknown_splits, words_of

LIST_EXTENSIONS = (".txt", ".lst", ".list", ".csv", ".tsv", ".json")
_SPLIT_WORDS = {"split", "splits", "partition", "partitions"}
_LINES_TRIED = 20
Row = tuple[list[str], Role]


def with_split_lists(
    listing: Listing, documents: Iterable[Path], finder: Finder, reading: Reading
) -> Listing:
    """`listing` in the splits that `documents` give. `split=TEXT` keeps those whose paths hold the text."""
    wanted = (reading.choices.split or "").lower()
    if wanted == "none" or listing.split_column or any(entry.role != "train" for entry in listing.entries):
        return listing
    listed = {entry.path for entry in listing.entries}
    stems = {Path(path).stem for path in listed} if documents else set()
    lists = {}
    for path in documents:
        is_index = bool(_SPLIT_WORDS & set(words_of(path.stem)))
        if (is_index or role_of(path.stem)) and path.stem not in stems and _is_wanted(path, wanted):
            if found := _roles_in(path, listed, finder, reading):
                lists[path] = found
            elif is_index and not role_of(path.stem):
                raise UsageError(
                    f"{path} seems to give splits, but its lines are not an image and then train, val or "
                    f"test. Rewrite it so, or ignore it with {reading.option('split=none')}."
                )
    variants = unknown_splits(path.stem for path in lists if role_of(path.stem))
    lists = {path: found for path, found in lists.items() if path.stem not in variants}
    if not {role for found in lists.values() for role in found.values()} - {"train"}:
        return listing
    roles = _merged(lists, reading)
    rest: Role | None = None if "train" in roles.values() else "train"
    names = format_list(path.name for path in lists)
    reading.omit(
        [e.path for e in listing.entries if not roles.get(e.path, rest)], f"it is not listed in {names}"
    )
    entries = [
        entry._replace(role=role) for entry in listing.entries if (role := roles.get(entry.path, rest))
    ]
    return listing._replace(entries=entries, layout=f"{listing.layout}, with splits from {names}")


def _is_wanted(path: Path, wanted: str) -> bool:
    return set(words_of(wanted)) <= set(words_of(f"{path.parent.name} {path.name}"))


def _merged(lists: dict[Path, dict[str, Role]], reading: Reading) -> dict[str, Role]:
    roles: dict[str, tuple[Role, Path]] = {}
    for path, found in lists.items():
        for image, role in found.items():
            earlier, where = roles.setdefault(image, (role, path))
            is_trainval = any(re.search("train.*val", each.stem.lower()) for each in (path, where))
            if {earlier, role} == {"train", "validation"} and is_trainval:
                roles[image] = ("validation", path if role == "validation" else where)
            elif earlier != role:
                raise UsageError(
                    f"{where} and {path} put {image} in two splits. If the lists are several folds, name "
                    f"one by a word or number of its files, as in {reading.option('split=1')}. To ignore "
                    f"them, give {reading.option('split=none')}."
                )
    return {image: role for image, (role, _) in roles.items()}


def _roles_in(path: Path, listed: set[str], finder: Finder, reading: Reading) -> dict[str, Role]:
    """Nothing, unless the file mostly names labelled images."""

    def image_of(names: list[str], role: Role) -> str | None:
        found = (finder.find(finder.root, name, role, "".join(names[-1:])) for name in names if name)
        return next((paths[0] for paths in found if len(paths) == 1 and paths[0] in listed), None)

    try:
        text = read_text(path, reading.choices.encoding)
    except UsageError as error:
        warn(f"{error} If it lists a split, that is not used.")
        return {}
    rows = list(
        _json_rows(text, role_of(path.stem)) if path.suffix.lower() == ".json" else _text_rows(path, text)
    )
    tried = rows[:: len(rows) // _LINES_TRIED + 1]
    if 2 * sum(image_of(*row) is not None for row in tried) < len(tried):
        return {}
    return {image: role for names, role in rows if (image := image_of(names, role))}


def _text_rows(path: Path, text: str) -> Iterator[Row]:
    """The cells that may name each line's image, and its split."""
    lines = [line.strip() for line in text.split("\n") if line.strip()[:1] not in ("", "#")]
    rows = [[cell.strip(' "') for cell in re.split(r"[,;\t]", line)] for line in lines]
    rows = [
        row if len(row) > 1 or is_image(row[0]) else [*row, *row[0].rsplit(None, 1), *row[0].split()]
        for row in rows
    ]
    last = {row[-1] for row in rows[1:]}
    codes: dict[str, Role] = dict(zip("012", ROLES, strict=True)) if last == set("012") else {}
    if last == {"0", "1"} and (index := path.with_name("images.txt")).is_file():  # CUB and its heirs
        names = dict(line.split(None, 1) for line in read_text(index).splitlines() if " " in line.strip())
        rows, codes = [[names.get(row[1], row[1]), row[-1]] for row in rows], {"1": "train", "0": "test"}
    own = role_of(path.stem)
    for row in rows:
        stated = (PLAIN_ROLES[cell.lower()] for cell in row if cell.lower() in PLAIN_ROLES)
        if role := own or next(stated, codes.get(row[-1])):
            yield [cell for cell in row if is_image(cell.rpartition("/")[2])][-1:] + row, role


def _json_rows(text: str, role: Role | None) -> Iterator[Row]:
    def walk(value: object, role: Role | None) -> Iterator[Row]:
        if isinstance(value, dict):
            for key, item in value.items():
                if isinstance(item, str) and not role and item.lower() in PLAIN_ROLES:
                    yield [key, *map(str, value.values())][:4], PLAIN_ROLES[item.lower()]
                elif not isinstance(item, str) or is_image(item.rpartition("/")[2]):
                    yield from walk(item, role or role_of(key))
        elif isinstance(value, list):
            is_record = any(not isinstance(item, type(value[0])) for item in value)  # as in [path, 3, "cat"]
            for item in value[:1] if is_record else value:
                yield from walk(item, role)
        elif isinstance(value, str) and role:
            yield [value], role

    with suppress(ValueError, RecursionError):
        yield from walk(json.loads(text), role)
