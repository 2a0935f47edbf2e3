"""Tells which layout a path has. The first of these that fits is used:

1. An archive, or a folder that only wraps another, is opened.
2. A file is read by its extension.
3. A folder with train.npz, or with a published benchmark's files, is read as that.
4. So is one that holds Parquet or NumPy files in place of images.
5. Otherwise label files and class folders give the classes. If they disagree, the data is refused.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from robustnas.core.archives import ARCHIVE_EXTENSIONS, is_archive, unpacked
from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import collecting, warn
from robustnas.data.classes import label_key, sorted_classes
from robustnas.data.dataset import Role
from robustnas.data.entries import Listing, Source, from_listing, open_files
from robustnas.data.folders import Tree, files_in, images_under, subfolders
from robustnas.data.images import is_image
from robustnas.data.layouts.cifar import read_cifar
from robustnas.data.layouts.class_folders import list_folders
from robustnas.data.layouts.columns import LABELS, PATHS
from robustnas.data.layouts.finder import Finder, findable_images
from robustnas.data.layouts.idx import read_idx
from robustnas.data.layouts.imagenet import list_imagenet, list_tiny_imagenet
from robustnas.data.layouts.label_sheets import (
    SHEET_EXTENSIONS,
    LabelFile,
    headerless_sheet,
    label_sheets,
    list_label_files,
    with_columns,
    without_row_numbers,
)
from robustnas.data.layouts.npz import read_loose_arrays, read_npz_file, read_npz_folder
from robustnas.data.layouts.parquet import in_unknown_splits, list_parquet
from robustnas.data.layouts.split_lists import LIST_EXTENSIONS, with_split_lists
from robustnas.data.layouts.svhn import read_svhn
from robustnas.data.reading import Reading
from robustnas.data.screening import refuse_several_labels, screened, without_unknown_splits
from robustnas.data.split_names import role_among, role_of

_MOST_NESTED_ARCHIVES = 3
_MOST_ILLUSTRATIONS = 10
_PLAIN_TEXT = (".txt", ".lst", ".csv", ".tsv")


class Layouts:
    """Each method is one step from a path to its `Source`."""

    def read(self, path: Path, reading: Reading, archives: int = 0, above: Sequence[Path] = ()) -> Source:
        """`above` holds the folders that wrap `path`."""
        if is_archive(path):
            if archives == _MOST_NESTED_ARCHIVES:
                raise UsageError(
                    f"{reading.name} has archives nested over the limit of {archives}. Unpack it."
                )
            return self.read(unpacked(path), reading, archives + 1, above)
        if path.is_file():
            return self.read_file(path, reading)
        if reading.choices.layout is None and (source := self.read_known(path, reading)):
            return source
        inner = wrapped(path)
        own_files = files_in(path, *SHEET_EXTENSIONS, ".npz", ".npy", ".parquet")
        if inner and not own_files and reading.choices.layout != "classes":
            return self.read(inner, reading, archives, [*above, path])
        tree = Tree.of(path.resolve())
        if tables := self.parquet_files(tree, reading):
            return self.opened(tree.path, self.list_parquet(tree.path, tables, reading), reading)
        if not tree.children:
            if source := read_loose_arrays(path, reading):
                return source
            if inner and not tree.images and not is_archive(inner):
                return self.read(inner, reading, archives, [*above, path])
        return self.opened(path, self.list_images(tree, reading, above), reading)

    def opened(self, origin: Path, listing: Listing, reading: Reading) -> Source:
        surveyed = reading if listing.published else replace(reading, test_only=False)
        return from_listing(origin, listing, open_files(origin, listing, surveyed), reading)

    def read_known(self, folder: Path, reading: Reading) -> Source | None:
        return read_npz_folder(folder, reading) or self.read_published(folder, reading)

    def read_published(self, folder: Path, reading: Reading) -> Source | None:
        if source := read_cifar(folder, reading) or read_svhn(folder, reading) or read_idx(folder, reading):
            return replace(source, published=True)
        listing = list_tiny_imagenet(folder, reading) or list_imagenet(folder, reading)
        return self.opened(folder, listing, reading) if listing else None

    def read_file(self, path: Path, reading: Reading) -> Source:
        extension = path.suffix.lower()
        if extension == ".npz":
            return read_npz_file(path, reading)
        if extension == ".parquet":
            return self.opened(path, self.list_parquet(path, [path], reading), reading)
        if extension not in (*SHEET_EXTENSIONS, *_PLAIN_TEXT):
            raise UsageError(
                f"{path} is not an archive, a label file, or an .npz or Parquet file. "
                "Give the folder that holds the data set."
            )
        path = path.parent.resolve() / path.name
        finder = Finder(path.parent, lambda: findable_images(Tree.of(path.parent)))
        files = self.label_files(path, None, finder, reading) or self.label_lists(path, None, finder, reading)
        if not files:
            raise UsageError(
                f"{path} needs a header row with a path column ({format_list(PATHS, 6)}) and a label column "
                f"({format_list(LABELS, 5)}). For other headings, give "
                f"{reading.option('path=COLUMN:label=COLUMN')}."
            )
        role = role_of(path.stem) if len(files) == 1 else None
        if role:  # its images are then sought in that split's folder
            files = self.label_files(path, role, finder, reading) or [replace(files[0], role=role)]
        listing = self.list_tables(path, files, finder, reading)
        if {entry.role for entry in listing.entries} == {role}:
            listing = listing._replace(entries=[entry._replace(role="train") for entry in listing.entries])
        return self.opened(path, listing, reading)

    def parquet_files(self, tree: Tree, reading: Reading) -> list[Path]:
        """Its Parquet files, unless its images are the data rather than a README's illustrations."""
        tables = [Path(file) for file in tree.all_other_files() if file.lower().endswith(".parquet")]
        images = list(tree.all_images()) if tables and tree.children else []
        sizes = [sum(Path(path).stat().st_size for path in paths) for paths in (images, tables)]
        if reading.choices.layout or (len(images) > _MOST_ILLUSTRATIONS and sizes[0] > sizes[1]):
            return [] if tree.children else tables
        reading.omit(images, "it is not in the Parquet files")
        return tables

    def list_parquet(self, origin: Path, files: list[Path], reading: Reading) -> Listing:
        if unknown := in_unknown_splits(origin, files) if origin.is_dir() else []:
            reading.omitted.update(
                dict.fromkeys(map(str, unknown), "it is not the train, validation or test split")
            )
            names = format_list((file.relative_to(origin) for file in unknown), 20)
            warn(f"These are not the train, validation or test split, and are left out: {names}.")
        listing = list_parquet(origin, [file for file in files if file not in unknown], reading)
        return without_unknown_splits(listing, reading)

    def list_folders(self, tree: Tree, reading: Reading) -> Listing:
        return list_folders(screened(tree, reading), reading)

    def label_files(self, path: Path, role: Role | None, finder: Finder, reading: Reading) -> list[LabelFile]:
        files = (LabelFile.of(sheet, role, finder, reading) for sheet in label_sheets(path, reading))
        return [without_row_numbers(file, finder, reading) for file in files]

    def label_lists(self, path: Path, role: Role | None, finder: Finder, reading: Reading) -> list[LabelFile]:
        """The file, if it has no header, and its lines name images that exist."""
        sheet = headerless_sheet(path, reading) if path.suffix.lower() in _PLAIN_TEXT else None
        file = LabelFile.of(sheet, role, finder, reading) if sheet and not reading.choices.path else None
        return [file] if file and file.finds_images else []

    def list_tables(self, origin: Path, files: list[LabelFile], finder: Finder, reading: Reading) -> Listing:
        listing = without_unknown_splits(list_label_files(origin, files, finder, reading), reading)
        refuse_several_labels(listing, reading)
        if listing.numbered:  # a digit may be typed in full width
            entries = [
                each._replace(label=unicodedata.normalize("NFKC", each.label)) for each in listing.entries
            ]
            listing = listing._replace(entries=entries)
        return listing

    def list_images(self, tree: Tree, reading: Reading, above: Sequence[Path]) -> Listing:
        """The labelled images in their splits, with a reason for every file that is not among them."""
        finder = Finder.of(tree)
        documents = [path for folder in above for path in files_in(folder, *LIST_EXTENSIONS)]
        documents += [Path(path) for path in tree.all_other_files() if path.lower().endswith(LIST_EXTENSIONS)]
        listing = with_split_lists(self.list_labelled(tree, finder, reading), documents, finder, reading)
        results = [image for folder in tree.results for image in images_under(folder)]
        reading.omitted.update(dict.fromkeys(results, "it is in a run folder"))
        listed = {entry.path for entry in listing.entries}
        for path in tree.all_images():
            if path not in listed:
                reading.omitted.setdefault(path, "no class folder or label file gives it a class and a split")
        for path in tree.all_other_files():
            if path not in listed:
                reading.omitted.setdefault(path, "it is not an image")
        return listing

    def list_labelled(self, tree: Tree, finder: Finder, reading: Reading) -> Listing:
        layout = reading.choices.layout
        if layout not in (None, "labels"):
            return self.list_folders(tree, reading)
        files, faults = [], []
        for path, role in _tables(tree, SHEET_EXTENSIONS):
            try:
                files += self.label_files(path, role, finder, reading)
            except UsageError as error:
                faults.append(error)
        chosen = layout == "labels" or reading.choices.label is not None
        texts = [] if files or faults else list(_tables(tree, _PLAIN_TEXT))[:_MOST_ILLUSTRATIONS]
        folders = self._folder_reading(tree, reading) if (files or faults or texts) and not chosen else None
        if folders is None:
            files += [file for path, role in texts for file in self.label_lists(path, role, finder, reading)]
        usable = [file for file in files if file.finds_images]
        if folders and not any(file.names_labels for file in usable):
            warn(*(f"{fault} The folders give the classes instead." for fault in faults))
            if files:
                warn(
                    f"The folders give the classes, and {format_list(file.sheet.name for file in files)} is "
                    f"not used for them. To use it, give {reading.option('label=COLUMN')}."
                )
            return with_columns(self.list_folders(tree, reading), usable, finder)
        if faults:
            raise faults[0]
        if not files:
            if chosen:
                raise UsageError(f"{tree.path} has no label file with those columns. Give the file itself.")
            return self.list_folders(tree, reading)
        listing = self.list_tables(tree.path, usable or files, finder, reading)
        if folders:
            _refuse_disagreement(tree, listing, folders, reading)
        listed = {entry.path for entry in listing.entries}
        if unlisted := [path for path in tree.all_images() if path not in listed]:
            warn(f"{len(unlisted):,} images have no label, and are left out: {format_list(unlisted, 3)}.")
        return listing

    def _folder_reading(self, tree: Tree, reading: Reading) -> Listing | None:
        """What the folders alone would give, if they look like classes rather than `part_1` and `part_2`."""
        try:
            with collecting(forward=False):
                listing = self.list_folders(tree, replace(reading, omitted={}, skipped=[]))
        except UsageError:
            return None
        names = {entry.label for entry in listing.entries} - {"test", "Test"}  # Kaggle's unlabelled images
        stems = {re.sub(r"\d+", "", name).lower() for name in names}
        numbered_parts = len(stems) == 1 and re.search(
            "part|batch|shard|chunk|im(a)?g|fold|day|set", min(stems)
        )
        containers = any(name.lower() in ("images", "imgs", "img") for name in names)
        return None if len(names) < 2 or numbered_parts or containers else listing


def wrapped(folder: Path) -> Path | None:
    """The one folder or archive inside, as archives often have."""
    inner = subfolders(folder) or files_in(folder, *ARCHIVE_EXTENSIONS)
    if len(inner) != 1 or (inner[0].is_dir() and any(is_image(file.name) for file in inner[0].iterdir())):
        return None
    return inner[0]


def _tables(tree: Tree, extensions: Sequence[str]) -> Iterator[tuple[Path, Role | None]]:
    """Such files in the folder and one level down, each with the split that its place or name gives."""
    for folder in (tree, *(child.unwrapped() for child in tree.children), *tree.empty):
        folder_role = role_among(folder.path.relative_to(tree.path).parts)
        stems = {Path(image).stem for image in folder.images} if folder.other_files else set()
        for path in map(Path, folder.other_files):
            is_caption = path.suffix.lower() == ".txt" and path.stem in stems
            if path.suffix.lower() in extensions and "submission" not in path.name.lower() and not is_caption:
                yield path, folder_role or role_of(path.stem)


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
