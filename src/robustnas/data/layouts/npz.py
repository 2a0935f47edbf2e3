"""NumPy files: one a split, one for all splits as Keras and MedMNIST have, or one an array."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from robustnas.core.containers import memory_bytes
from robustnas.core.errors import UsageError, first_line, format_list
from robustnas.data.dataset import ROLES, Role
from robustnas.data.entries import Source
from robustnas.data.folders import files_in
from robustnas.data.layouts.arrays import Array, from_arrays, read_names
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_of, without_role

ARRAY_BYTES = 256 * 2**30
_IMAGES = ("images", "image", "imgs", "img", "x", "data", "features", "inputs")
_LABELS = ("labels", "label", "y", "targets", "target")
_NAMES = ("classes", "class_names", "label_names", "target_names")


@dataclass(frozen=True)
class _Stored:
    """An array that has not been read yet: a `.npy` file, or a member of an `.npz` file."""

    path: Path
    member: str | None = None

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], int]]:
        with _reading(self.path):
            if self.member is None:
                with self.path.open("rb") as file:
                    yield file, self.path.stat().st_size
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as member:
                    yield member, archive.getinfo(self.member).file_size

    def header(self) -> tuple[tuple[int, ...], int]:
        """Its shape and its size in bytes, which the file must be able to hold."""
        npy = np.lib.format
        with self._opened() as (file, size):
            first_version = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
                file
            )
            claimed = math.prod(shape) * dtype.itemsize
            if claimed > size and not dtype.hasobject:
                raise ValueError(f"it claims {claimed / 2**30:,.3g} GiB, over its limit of {size:,} bytes")
        return shape, claimed

    def read(self) -> Array:
        size = self.header()[1]
        holds = f"{self.path} holds an array of {size / 2**30:,.1f} GiB"
        remedy = "Save the images as image files or Parquet, which are streamed from disk."
        if size > (limit := min(ARRAY_BYTES, (memory_bytes() or 2 * ARRAY_BYTES) // 2)):
            raise UsageError(f"{holds}, over the limit of {limit / 2**30:,.1f} GiB on this machine. {remedy}")
        try:
            with self._opened() as (file, _):
                return np.lib.format.read_array(file, allow_pickle=False)
        except MemoryError:
            raise UsageError(f"{holds}, over the limit of the memory that is free. {remedy}") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, ValueError, EOFError, zlib.error) as error:
        cause = "it holds Python objects" if "pickle" in str(error) else first_line(error)
        raise UsageError(
            f"{path} is not a readable NumPy file ({cause}). Save it again, with numbers or strings only."
        ) from None


def npz_arrays(path: Path) -> dict[str, _Stored]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): _Stored(path, name) for name in members}


def images_and_labels(origin: Path, arrays: Mapping[str, _Stored]) -> tuple[Array, Array]:
    """The images and the labels among one split's arrays: by name, or else by shape."""

    def pick(names: tuple[str, ...], dimensions: tuple[int, ...]) -> _Stored:
        named = [arrays[key] for name in names for key in arrays if without_role(key) == name]
        shaped = named[:1] or [
            array
            for key, array in arrays.items()
            if key not in _NAMES and len(array.header()[0]) in dimensions
        ]
        if len(shaped) != 1:
            raise UsageError(
                f"{origin} must hold arrays named images and labels, but holds {format_list(arrays)}."
            )
        return shaped[0]

    images, labels = pick(_IMAGES, (3, 4)), pick(_LABELS, (1, 2))
    return images.read(), labels.read()


def _source(
    origin: Path,
    groups: Mapping[Role, Mapping[str, _Stored]],
    extras: Mapping[str, _Stored],
    reading: Reading,
) -> Source:
    parts = {}
    for role in filter(groups.__contains__, ROLES):
        files = {array.path for array in groups[role].values()}
        parts[role] = images_and_labels(files.pop() if len(files) == 1 else origin, groups[role])
    names = read_names(
        (origin if origin.is_dir() else origin.parent) / "classes.txt", reading.choices.encoding
    )
    if names is None and (key := next(filter(extras.__contains__, _NAMES), None)):
        names = [str(name) for name in extras[key].read().astype(str).ravel()]
    used = {array.path.name for arrays in groups.values() for array in arrays.values()}
    source = from_arrays(origin, parts, names, reading, f"arrays in {format_list(sorted(used), 6)}")
    columns = [_columns(groups[role], len(images)) for role, (images, _) in parts.items()]
    shared = [name for name in columns[0] if all(name in each for each in columns)]
    return replace(
        source, columns={name: [cell for each in columns for cell in each[name]] for name in shared}
    )


def _columns(arrays: Mapping[str, _Stored], count: int) -> dict[str, list[str]]:
    """The other arrays with a value per image, such as `patient`, by which the images may be grouped."""
    columns = {}
    for key, array in arrays.items():
        with suppress(UsageError):  # one that cannot be read is not needed either
            if without_role(key) not in (*_LABELS, *_NAMES) and array.header()[0] == (count,):
                columns[without_role(key)] = [str(value) for value in array.read().tolist()]
    return columns


def _by_key(origin: Path, arrays: Mapping[str, _Stored], reading: Reading) -> Source:
    groups: dict[Role, dict[str, _Stored]] = {}
    for key, array in arrays.items():
        if role := role_of(key):
            groups.setdefault(role, {})[key] = array
    return _source(origin, groups or {"train": dict(arrays)}, arrays, reading)


def read_npz_file(path: Path, reading: Reading) -> Source:
    return _by_key(path, npz_arrays(path), reading)


def read_npz_folder(folder: Path, reading: Reading) -> Source | None:
    """train.npz and test.npz, and perhaps a validation file."""
    if not any((folder / name).exists() for name in ("train.npz", "test.npz")):
        return None
    files: dict[Role, Path] = {"train": folder / "train.npz", "test": folder / "test.npz"}
    validation = [path for path in files_in(folder, ".npz") if role_of(path.stem) == "validation"]
    if validation:
        files["validation"] = validation[0]
        if not files["test"].exists():
            del files["test"]
    if reading.test_only and not files["train"].exists():
        del files["train"]
    for path in files.values():
        if not path.is_file():
            raise UsageError(
                f"{path} is missing. The folder needs both train.npz and test.npz. "
                "To have one file split for you, give that file."
            )
    groups = {role: npz_arrays(path) for role, path in files.items()}
    return _source(folder, groups, next(iter(groups.values())), reading)


def read_loose_arrays(folder: Path, reading: Reading) -> Source | None:
    """A folder with no images, whose NumPy files have other names."""
    bundles, singles = files_in(folder, ".npz"), files_in(folder, ".npy")
    if len(bundles) == 1:
        return read_npz_file(bundles[0], reading)
    if bundles:
        groups = {role: npz_arrays(path) for path in bundles if (role := role_of(path.stem))}
        if len(groups) < len(bundles):
            raise UsageError(
                f"{folder} holds {format_list(path.name for path in bundles)}. Give one of them, or name "
                "them train.npz, val.npz and test.npz."
            )
        return _source(folder, groups, next(iter(groups.values())), reading)
    return _by_key(folder, {path.stem: _Stored(path) for path in singles}, reading) if singles else None
