"""Tells which layout a path has. Where two readings are plausible, it refuses and names both."""

import re
from collections.abc import Iterator
from pathlib import Path

from robustnas.core.archives import ARCHIVE_ENDINGS, is_archive, unpacked
from robustnas.core.errors import UsageError, format_list
from robustnas.data.classes import label_key, sorted_classes
from robustnas.data.dataset import Source
from robustnas.data.entries import Listing, from_listing
from robustnas.data.folders import Tree, files_in, subfolders
from robustnas.data.layouts import legacy
from robustnas.data.layouts.cifar import read_cifar
from robustnas.data.layouts.class_folders import list_folders
from robustnas.data.layouts.columns import LABELS, PATHS
from robustnas.data.layouts.finder import Finder
from robustnas.data.layouts.idx import read_idx
from robustnas.data.layouts.imagenet import read_imagenet, read_tiny_imagenet
from robustnas.data.layouts.label_sheets import (
    SHEET_ENDINGS,
    LabelFile,
    list_label_files,
    open_label_files,
    quietly,
)
from robustnas.data.layouts.npz import read_loose_arrays, read_npz_file, read_npz_folder
from robustnas.data.layouts.parquet import read_parquet
from robustnas.data.layouts.svhn import read_svhn
from robustnas.data.pictures import is_picture
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_among, role_of

_MOST_NESTED_ARCHIVES = 3
_PUBLISHED = (read_npz_folder, read_cifar, read_svhn, read_idx, read_tiny_imagenet, read_imagenet)


def read_path(path: Path, reading: Reading, archives: int = 0) -> Source:
    if is_archive(path):
        if archives == _MOST_NESTED_ARCHIVES:
            raise UsageError(f"{reading.name} has archives nested over the limit of {archives}. Unpack it.")
        return read_path(unpacked(path), reading, archives + 1)
    if path.is_file():
        return _read_file(path, reading)
    if reading.choices.layout is None:
        for read in _PUBLISHED:
            if source := read(path, reading):
                return source
    if reading.legacy and (sheet := legacy.label_file_in(path)):
        return _read_file(sheet, reading)
    inner = _wrapped(path)
    own_files = [] if reading.legacy else files_in(path, *SHEET_ENDINGS, ".npz", ".npy", ".parquet")
    if inner and not own_files and reading.choices.layout != "classes":
        return read_path(inner, reading, archives)
    if reading.legacy:
        return from_listing(path, legacy.list_folders(path), reading)
    tree = Tree.of(path.resolve())
    if not tree.children:
        if tables := [Path(file) for file in tree.all_other_files() if file.lower().endswith(".parquet")]:
            return read_parquet(tree.path, tables, reading)
        if source := read_loose_arrays(path, reading):
            return source
        if inner and not tree.pictures and not is_archive(inner):
            return read_path(inner, reading, archives)
    return from_listing(path, _list_pictures(tree, reading), reading)


def _wrapped(folder: Path) -> Path | None:
    """The one folder or archive inside, as archives often have."""
    inner = subfolders(folder) or files_in(folder, *ARCHIVE_ENDINGS)
    if len(inner) != 1 or (inner[0].is_dir() and any(is_picture(file.name) for file in inner[0].iterdir())):
        return None
    return inner[0]


def _read_file(path: Path, reading: Reading) -> Source:
    ending = path.suffix.lower()
    if reading.legacy:
        return from_listing(path, legacy.list_label_file(path), reading)
    if ending == ".npz":
        return read_npz_file(path, reading)
    if ending == ".parquet":
        return read_parquet(path, [path], reading)
    if ending not in (*SHEET_ENDINGS, ".txt"):
        raise UsageError(
            f"{path} is not an archive, a label file, or an .npz or Parquet file. "
            "Give the folder that holds the data set."
        )
    path = path.parent.resolve() / path.name
    finder = Finder(path.parent, lambda: _pictures_of(Tree.of(path.parent)))
    files = open_label_files(path, None, finder, reading)
    if not files:
        raise UsageError(
            f"{path} needs a header row with a path column ({format_list(PATHS, 6)}) and a label column "
            f"({format_list(LABELS, 5)}). For other headings, give "
            f"{reading.option('path=COLUMN:label=COLUMN')}."
        )
    if len(files) == 1 and (role := role_of(path.stem)):  # its images are then sought in that split's folder
        files = open_label_files(path, role, finder, reading)
        listing = list_label_files(path, files, finder, reading)
        if {entry.role for entry in listing.entries} == {role}:
            listing = listing._replace(entries=[entry._replace(role="train") for entry in listing.entries])
        return from_listing(path, listing, reading)
    return from_listing(path, list_label_files(path, files, finder, reading), reading)


def _pictures_of(tree: Tree) -> Iterator[str]:
    """Kaggle puts train.zip and test.zip beside the label file."""
    yield from tree.all_pictures()
    if not (tree.pictures or tree.children):
        for archive in files_in(tree.path, *ARCHIVE_ENDINGS):
            yield from Tree.of(unpacked(archive)).all_pictures()


def _label_files(tree: Tree, finder: Finder, reading: Reading) -> tuple[list[LabelFile], list[UsageError]]:
    """The label files in the folder and one level down, and the faults of those that cannot be read."""
    files, faults = [], []
    for folder in (tree, *(child.unwrapped() for child in tree.children), *tree.empty):
        folder_role = role_among(folder.path.relative_to(tree.path).parts)
        for path in map(Path, folder.other_files):
            if path.suffix.lower() in SHEET_ENDINGS and "submission" not in path.name.lower():
                try:
                    files += open_label_files(path, folder_role or role_of(path.stem), finder, reading)
                except UsageError as error:
                    faults.append(error)
    return files, faults


def _list_pictures(tree: Tree, reading: Reading) -> Listing:
    layout = reading.choices.layout
    if layout not in (None, "labels"):
        return list_folders(tree, reading)
    finder = Finder(tree.path, lambda: _pictures_of(tree))
    files, faults = _label_files(tree, finder, reading)
    usable = [file for file in files if file.finds_pictures]
    chosen = layout == "labels" or reading.choices.label is not None
    folders = _folder_reading(tree, reading) if (files or faults) and not chosen else None
    if folders and not any(file.names_labels for file in usable):
        reading.warnings.extend(f"{fault} The folders give the classes instead." for fault in faults)
        if files:
            ignored = format_list(file.sheet.name for file in files)
            reading.warnings.append(
                f"The folders give the classes, and {ignored} is not used. To use it, give "
                f"{reading.option('label=COLUMN')}."
            )
        return list_folders(tree, reading)
    if faults:
        raise faults[0]
    if not files:
        if chosen:
            raise UsageError(f"{tree.path} has no label file with those columns. Give the file itself.")
        return list_folders(tree, reading)
    listing = list_label_files(tree.path, usable or files, finder, reading)
    if folders:
        _refuse_disagreement(tree, listing, folders, reading)
    listed = {entry.path for entry in listing.entries}
    if unlisted := [path for path in tree.all_pictures() if path not in listed]:
        reading.warnings.append(
            f"{len(unlisted):,} images have no label, and are left out: {format_list(unlisted, 3)}."
        )
    return listing


def _folder_reading(tree: Tree, reading: Reading) -> Listing | None:
    """What the folders alone would give, if they look like classes rather than `part_1` and `part_2`."""
    try:
        listing = list_folders(tree, quietly(reading))
    except UsageError:
        return None
    names = {entry.label for entry in listing.entries} - {"test", "Test"}  # Kaggle's unlabelled images
    stems = {re.sub(r"\d+", "", name).lower() for name in names}
    numbered_parts = len(stems) == 1 and re.search("part|batch|shard|chunk|im(a)?g|fold|day|set", min(stems))
    containers = any(name.lower() in ("images", "imgs", "img") for name in names)
    return None if len(names) < 2 or numbered_parts or containers else listing


def _refuse_disagreement(tree: Tree, sheet: Listing, folders: Listing, reading: Reading) -> None:
    by_folder = {entry.path: entry.label for entry in folders.entries}
    pairs = {(by_folder[e.path], label_key(e.label)) for e in sheet.entries if e.path in by_folder}
    listed = sum(entry.path in by_folder for entry in sheet.entries)
    one_to_one = len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})
    if one_to_one and listed >= 0.9 * len(by_folder):
        return
    folder_classes, sheet_classes = (
        format_list(sorted_classes(entry.label for entry in listing.entries)) for listing in (folders, sheet)
    )
    raise UsageError(
        f"{tree.path} can be read in two ways. Its folders give {len(by_folder):,} images of the classes "
        f"{folder_classes}: give {reading.option('layout=folders')}. {sheet.layout}, gives "
        f"{len(sheet.entries):,} of the classes {sheet_classes}: give {reading.option('layout=labels')}."
    )
