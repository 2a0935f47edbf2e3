"""Turns a list of labelled picture files into splits that stream from a decoded cache."""

import contextlib
import hashlib
import json
import os
import unicodedata
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from filelock import FileLock

from robustnas.core.devices import core_count
from robustnas.core.errors import UsageError, some
from robustnas.core.files import cache_folder, replacing, write_json
from robustnas.core.progress import progress
from robustnas.core.seeds import derive_rng
from robustnas.data.dataset import DiskImages, Source, Split
from robustnas.data.pictures import UnreadablePictureError, Wanted, decode, natural_shape
from robustnas.networks.graph import Shape

Role = Literal["train", "validation", "test"]
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DECODER_VERSION = 1


class Entry(NamedTuple):
    path: str
    label: str
    role: Role


def role_of(name: str) -> Role | None:
    return _ROLES.get(name.strip().lower())


def label_key(label: str) -> str:
    """Class names match whatever their case and the way their accents are stored."""
    return unicodedata.normalize("NFC", label).casefold()


def from_entries(origin: Path, entries: Sequence[Entry], wanted: Wanted, *, cropped: bool = False) -> Source:
    """Classes are numbered in sorted order. Without a test split, the validation split is the test set."""
    if not entries:
        raise UsageError(f"{origin} holds no pictures. Give it one folder a class, with the pictures inside.")
    store, failures = _cached(entries, wanted, cropped)
    usable = [entry for place, entry in enumerate(entries) if place not in failures]
    names: dict[str, str] = {}
    for entry in usable:
        if entry.role == "train":
            names.setdefault(label_key(entry.label), unicodedata.normalize("NFC", entry.label))
    if len(names) < 2:
        unreadable = f" These could not be read: {some(failures.values(), 3)}." if failures else ""
        raise UsageError(
            f"{origin} needs training pictures of two or more classes, but has {len(names)}.{unreadable}"
        )
    if strangers := sorted({entry.label for entry in usable if label_key(entry.label) not in names}):
        raise UsageError(f"{origin} has no training pictures of the classes {some(strangers)}. Add some.")
    order = sorted(names, key=int) if all(name.isdecimal() for name in names) else sorted(names)
    numbers = {name: number for number, name in enumerate(order)}
    everything = Split.of(store, [numbers[label_key(entry.label)] for entry in usable])

    def split(role: Role) -> Split | None:
        places = np.array([place for place, entry in enumerate(usable) if entry.role == role])
        # Shuffled, so that the first N images of a split cover its classes.
        return everything.subset(derive_rng(role).permutation(places)) if len(places) else None

    train, validation, test = split("train"), split("validation"), split("test")
    assert train is not None
    if test is None:
        validation, test = None, validation
    return Source(train, test, [names[name] for name in order], validation, cropped, list(failures.values()))


def _cached(entries: Sequence[Entry], wanted: Wanted, cropped: bool) -> tuple[DiskImages, dict[int, str]]:
    key = hashlib.sha256(repr((_DECODER_VERSION, wanted, cropped)).encode())
    for entry in entries:
        key.update(os.fsencode(entry.path))
        with contextlib.suppress(OSError):
            status = Path(entry.path).stat()
            key.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    pixels = cache_folder() / "decoded" / f"{key.hexdigest()[:24]}.bytes"
    index = pixels.with_suffix(".json")
    pixels.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(pixels.with_suffix(".lock")):
        if not (index.exists() and pixels.exists()):
            shape = natural_shape((entry.path for entry in entries), wanted)
            write_json(index, {"shape": shape, "failures": _decode_into(pixels, entries, shape, cropped)})
        record = json.loads(index.read_text())
    channels, height, width = record["shape"]
    failures = {int(place): cause for place, cause in record["failures"].items()}
    return DiskImages(pixels, (len(entries) - len(failures), height, width, channels)), failures


def _decode_into(path: Path, entries: Sequence[Entry], shape: Shape, cropped: bool) -> dict[int, str]:
    def attempt(entry: Entry) -> bytes | str:
        try:
            return decode(entry.path, shape, cropped=cropped).tobytes()
        except UnreadablePictureError as error:
            return str(error)

    failures: dict[int, str] = {}
    with (
        warnings.catch_warnings(action="ignore"),
        replacing(path) as scratch,
        scratch.open("wb") as file,
        ThreadPoolExecutor(min(core_count(), 16)) as threads,
        progress("Decoding pictures", len(entries)) as advance,
    ):
        for start in range(0, len(entries), 128):
            for place, result in enumerate(threads.map(attempt, entries[start : start + 128]), start):
                if isinstance(result, str):
                    failures[place] = result
                else:
                    file.write(result)
                advance(1)
    return failures
