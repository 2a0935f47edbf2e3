"""Ways in which a data set may say which images belong together: columns, folders and parts of names."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.core.sheets import fold_heading
from robustnas.data.classes import printable
from robustnas.data.dataset import Indices

Columns = Mapping[str, Sequence[str]]
_MOST_PARTS = 6
_TOKENS = (r"[^\W_]++", r"\d++|[^\W\d_]++")
"""A name is cut at its separators, and then also where digits meet letters."""
_SUBFOLDER, _PART = "subfolder, \0", "a part of the file name, \0"
"""An example takes the place of the NUL, which no heading holds."""
_NUMBER = re.compile(r"\d{1,18}")


class Candidate(NamedTuple):
    description: str
    keys: Sequence[str]
    """One per image. It is empty where the image has none."""
    is_fragment: bool = False
    """Whether a name was cut where it has no separator."""


class Order(NamedTuple):
    description: str
    places: Indices
    """The images, sorted by class and then by number."""
    gaps: NDArray[np.float64]
    """From each image's number to the next one's."""


def numbered(keys: Iterable[str]) -> Indices:
    """A number for each distinct key, in order of appearance. Each empty key gets one of its own."""
    seen: dict[str | int, int] = {}
    return np.fromiter((seen.setdefault(key or at, len(seen)) for at, key in enumerate(keys)), np.int64)


def _stems(names: Sequence[str]) -> list[str]:
    return [re.sub(r"\.[A-Za-z]\w{1,3}$", "", name.rpartition("/")[2]) for name in names]


def candidate_keys(
    names: Sequence[str], columns: Columns, *, with_single: bool = False
) -> Iterator[Candidate]:
    """Each distinct way to group the images with these relative paths and cells.

    `with_single` adds those that give each image a key of its own, and those that differ only in wording.
    """
    seen = set()
    for description, keys, is_fragment in _all_keys(names, columns):
        if not (with_single or 1 < len(set(keys)) < len(keys)):
            continue
        if (pattern := hash(tuple(keys) if with_single else numbered(keys).tobytes())) not in seen:
            seen.add(pattern)
            example = next((f"{key!r} in {name}" for key, name in zip(keys, names, strict=False) if key), "")
            yield Candidate(printable(description.replace("\0", f"such as {example}")), keys, is_fragment)


def _all_keys(names: Sequence[str], columns: Columns) -> Iterator[Candidate]:
    yield from (Candidate(f"the column {heading!r}", cells) for heading, cells in columns.items())
    parents = [name.rpartition("/")[0] for name in names]
    parts_of = {parent: parent.split("/") if parent else [] for parent in set(parents)}
    folders = [parts_of[parent] for parent in parents]
    for depth in range(1, min(max(map(len, folders), default=0), _MOST_PARTS) + 1):
        yield Candidate(_SUBFOLDER, ["/".join(parts[:depth]) for parts in folders])
        yield Candidate(_SUBFOLDER, [parts[-depth] if len(parts) >= depth else "" for parts in folders])
    stems = _stems(names)
    yield Candidate(_PART, stems)
    backwards = [stem[::-1] for stem in stems]
    for token in _TOKENS:
        part = functools.partial(Candidate, _PART, is_fragment=token != _TOKENS[0])
        for count in range(_MOST_PARTS):
            pattern = re.compile(rf"(?:[\W_]*+(?:{token})){{{count}}}[\W_]*+({token})")
            # As arrays, since so many small objects would start the garbage collector.
            ahead, behind = (
                np.fromiter(
                    (m.span(1) if m else (0, 0) for m in map(pattern.match, texts)), (int, 2)
                ).T.tolist()
                for texts in (stems, backwards)
            )
            if not any(ahead[1]):
                break
            yield part([stem[:end] or stem for stem, end in zip(stems, ahead[1], strict=True)])
            yield part([stem[:-end] for stem, end in zip(stems, behind[1], strict=True)])
            yield part([stem[-end:] for stem, end in zip(stems, behind[1], strict=True)])
            yield part([stem[start:end] for stem, start, end in zip(stems, *ahead, strict=True)])
            yield part([text[start:end][::-1] for text, start, end in zip(backwards, *behind, strict=True)])


def candidate_orders(names: Sequence[str], labels: Indices) -> Iterator[Order]:
    """The images of each class by their whole names, read with numbers as numbers, and by each number."""
    backwards = [stem[::-1] for stem in _stems(names)]
    fields = []
    for count in range(3):  # from the end
        found = map(re.compile(rf"(?:\D*+\d++){{{count}}}\D*+(\d{{1,18}})").match, backwards)
        field = np.fromiter((int(each[1][::-1]) if each else -1 for each in found), np.float64)
        fields += [field] if (field >= 0).any() else []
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
