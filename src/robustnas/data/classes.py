"""Class names: their order, and when two spellings are one class."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """`text` with the bytes of a file name that are not UTF-8 written as `\\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def class_name(label: str) -> str:
    return unicodedata.normalize("NFC", printable(label))


def label_key(label: str) -> str:
    """The same for names that differ only in case, or in the way their accents are stored."""
    return class_name(label).casefold()


def sorted_classes(names: Iterable[str]) -> list[str]:
    """By value if all are numbers, and otherwise alphabetically, whatever their case."""
    distinct = list(dict.fromkeys(names))
    if all(name.isdecimal() for name in distinct):
        return sorted(distinct, key=int)
    return sorted(distinct, key=lambda name: (label_key(name), name))


def match_classes(names: Iterable[str], known: Sequence[str]) -> list[int | None]:
    """Each name's index in `known`: the same name, or else the only one that differs just in case."""
    exact = {class_name(name): index for index, name in enumerate(known)}
    alike = defaultdict(list)
    for index, name in enumerate(known):
        alike[label_key(name)].append(index)
    folded = {key: indices[0] for key, indices in alike.items() if len(indices) == 1}
    return [exact.get(class_name(name), folded.get(label_key(name))) for name in names]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Classes that share a name, as ImageNet's two cranes do, get their numbers after it."""
    counts = Counter(names)
    return [f"{name} ({number})" if counts[name] > 1 else name for number, name in enumerate(names)]
