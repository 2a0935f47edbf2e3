"""Ways in which a data set may say which images belong together: columns, folders and parts of names."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.core.sheets import fold_heading
from robustnas.data.classes import printable
from robustnas.data.dataset import Indices

Columns = Mapping[str, Sequence[str]]
_MOST_PARTS = 6
_PART = re.compile(r"[^\W_]+")
_DIGITS_OR_LETTERS = re.compile(r"\d+|[^\W\d_]+")
_NUMBER = re.compile(r"\d{1,18}")


class Candidate(NamedTuple):
    description: str
    keys: Sequence[str]
    """One per image. It is empty where the image has none."""


class Order(NamedTuple):
    description: str
    places: Indices
    """The images, sorted by class and then by number."""
    gaps: NDArray[np.float64]
    """From each image's number to the next one's."""


def numbered(keys: Iterable[Hashable]) -> Indices:
    """A number for each distinct key, in order of appearance. Each empty key gets one of its own."""
    seen: dict[Hashable, int] = {}
    return np.fromiter((seen.setdefault(key or (at,), len(seen)) for at, key in enumerate(keys)), np.int64)


def _stems(names: Sequence[str]) -> list[str]:
    return [re.sub(r"\.[A-Za-z]\w{1,3}$", "", name.rpartition("/")[2]) for name in names]


def candidate_keys(
    names: Sequence[str], columns: Columns, *, with_single: bool = False
) -> Iterator[Candidate]:
    """Each distinct way to group the images with these relative paths and cells.

    `with_single` adds those that give each image a key of its own, and those that differ only in wording.
    """
    seen = set()
    for description, keys in _all_keys(names, columns):
        numbers = numbered(keys)
        pattern = hash(tuple(keys) if with_single else numbers.tobytes())
        if (with_single or 1 < numbers.max(initial=0) + 1 < len(keys)) and pattern not in seen:
            seen.add(pattern)
            example = next((f"{key!r} in {name}" for key, name in zip(keys, names, strict=False) if key), "")
            yield Candidate(printable(description.replace("\0", f"such as {example}")), keys)


def _all_keys(names: Sequence[str], columns: Columns) -> Iterator[tuple[str, Sequence[str]]]:
    for heading, cells in columns.items():
        yield f"the column {heading!r}", cells
    folders = [name.split("/")[:-1] for name in names]
    for depth in range(1, min(max(map(len, folders), default=0), _MOST_PARTS) + 1):
        yield (
            "subfolder, \0",
            ["".join(parts[-depth:][:1]) if len(parts) >= depth else "" for parts in folders],
        )
        yield "subfolder, \0", ["/".join(parts[:depth]) for parts in folders]
    stems = _stems(names)
    part = "a part of the file name, \0"
    yield part, stems
    for pattern in (_PART, _DIGITS_OR_LETTERS):
        spans = [[found.span() for found in pattern.finditer(stem)] for stem in stems]
        for count in range(1, min(max(map(len, spans), default=0), _MOST_PARTS) + 1):
            rows = list(zip(stems, (each if len(each) >= count else None for each in spans), strict=True))
            yield part, [stem[: each[count - 1][1]] if each else stem for stem, each in rows]
            yield part, [stem[: each[-count][0]] if each else "" for stem, each in rows]
            yield part, [stem[each[-count][0] :] if each else stem for stem, each in rows]
            yield part, [stem[slice(*each[count - 1])] if each else "" for stem, each in rows]
            yield part, [stem[slice(*each[-count])] if each else "" for stem, each in rows]


def candidate_orders(names: Sequence[str], labels: Indices) -> Iterator[Order]:
    """The images of each class by their whole names, read with numbers as numbers, and by each number."""
    numbers = [[int(text) for text in _NUMBER.findall(stem)] for stem in _stems(names)]
    fields = [
        np.array([each[-count] if len(each) >= count else -1 for each in numbers], dtype=np.float64)
        for count in range(1, min(max(map(len, numbers), default=0), 3) + 1)
    ]
    if not fields:
        return
    padded = [_NUMBER.sub(lambda found: found[0].zfill(18), name) for name in names]
    ranks = np.argsort(sorted(range(len(names)), key=padded.__getitem__))
    earlier: list[Indices] = []
    for field, key in [(fields[0], ranks), *zip(fields, fields, strict=True)]:
        places = np.lexsort((ranks, key, labels))
        if not any(np.array_equal(places, each) for each in earlier):
            earlier.append(places)
            gaps = np.diff(field[places], append=np.inf)
            yield Order("runs of a number in the file name", places, np.where(gaps < 0, np.inf, gaps))


def chosen_keys(setting: str, names: Sequence[str], columns: Columns) -> Candidate:
    """From `group=COLUMN` or `group=PATTERN`."""
    for heading, cells in columns.items():
        if fold_heading(heading) == fold_heading(setting):
            return Candidate(f"the column {heading!r}", cells)
    known = f"Its columns are {format_list(columns, 12)}. " if columns else ""
    try:
        pattern = re.compile(setting)
    except re.error as error:
        raise UsageError(
            f"group={excerpt(setting)} is neither a column of the data nor a regular expression ({error}). "
            f"{known}Correct it."
        ) from None
    matches = map(pattern.search, names)
    keys = ["/".join(found.groups("")) or found[0] if found else "" for found in matches]
    if not any(keys):
        paths = f"Paths look like {printable(names[0])}. " if names else ""
        raise UsageError(
            f"group={excerpt(setting)} is no column of the data, and matches none of its paths. "
            f"{known}{paths}Give a column, a regular expression or group=none."
        )
    return Candidate(f"the pattern {setting}", keys)
