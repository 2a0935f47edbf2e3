"""From a list of labelled image files to numbered classes and splits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robustnas.core.errors import UsageError, format_list, import_extra
from robustnas.core.seeds import derive_rng
from robustnas.data.classes import class_name, label_key, match_classes, sorted_classes
from robustnas.data.dataset import ROLES, Role, Source, Split
from robustnas.data.decoded import PictureFiles
from robustnas.data.pictures import is_heic
from robustnas.data.reading import Reading


class Entry(NamedTuple):
    path: str
    label: str
    role: Role


class Listing(NamedTuple):
    entries: list[Entry]
    layout: str
    classes: Sequence[str] | None = None
    """The classes in order, where the data itself numbers them."""


def from_listing(origin: Path, listing: Listing, reading: Reading, *, survey: bool = True) -> Source:
    """Nothing is decoded yet. Without `survey`, not even headers are read, and `reading` gives the shape."""
    entries = listing.entries
    if not entries:
        raise UsageError(f"{origin} holds no images. Give it one folder a class, with the images inside.")
    files = PictureFiles(origin, [entry.path for entry in entries], reading)
    if any(map(is_heic, files.paths)):
        import_extra("pillow_heif", "heic").register_heif_opener()
    roles = np.array([ROLES.index(entry.role) for entry in entries])
    needed = np.flatnonzero(roles == roles.max()) if reading.test_only else np.arange(len(entries))
    if survey:
        files.survey(needed if reading.size and reading.channels else np.arange(len(entries)))
    if reading.legacy and (survey or not reading.test_only):  # positions count only what can be decoded
        files.decoded(Split(files, needed, needed))
    usable = np.flatnonzero(~files.unreadable)
    if not len(usable):
        raise UsageError(
            f"{origin} has no usable image. These could not be read: {format_list(reading.skipped, 3)}."
        )
    first_role = roles[usable].min()
    first_labels = (entries[row].label for row in usable[roles[usable] == first_role])
    classes = list(listing.classes or _classes(list(dict.fromkeys(first_labels)), reading))
    labels = list({entries[row].label for row in usable})
    numbers = dict(zip(labels, match_classes(labels, classes), strict=True))
    if strangers := sorted(class_name(label) for label in labels if numbers[label] is None):
        kind = "training" if first_role == 0 else "validation"
        raise UsageError(f"{origin} has no {kind} images of the classes {format_list(strangers)}. Add some.")
    splits = {}
    for number in np.unique(roles[usable]):
        # Shuffled, so that the first N images of a split cover its classes.
        rows = derive_rng(ROLES[number]).permutation(usable[roles[usable] == number])
        split = Split(files, rows, np.array([numbers[entries[row].label] for row in rows], dtype=np.int64))
        splits[ROLES[number]] = replace(split, decoding=files.decoding)
    return Source(splits, classes, listing.layout, reading.cropped, files.scale)


def _classes(labels: list[str], reading: Reading) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(map(class_name, labels)):
        spellings.setdefault(label_key(name), []).append(name)
    if reading.legacy:
        return sorted_classes(names[0] for names in spellings.values())
    if alike := [" and ".join(names) for key, names in spellings.items() if len(names) > 1 and len(key) > 1]:
        reading.warnings.append(f"These differ only in case, and are separate classes: {format_list(alike)}.")
    return sorted_classes(name for names in spellings.values() for name in names)
