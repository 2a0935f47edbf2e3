"""Folders of classes, with or without folders of splits above or below them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import warn
from robustnas.data.classes import label_key, printable
from robustnas.data.dataset import Role
from robustnas.data.entries import Entry, Listing
from robustnas.data.folders import Tree
from robustnas.data.reading import Reading
from robustnas.data.split_names import PLAIN_ROLES, role_among, role_of, without_role, words_of

_CONTAINERS = {"images", "image", "imgs", "img", "jpegimages"}
_UNLABELLED = {
    "pred",
    "predict",
    "prediction",
    "predictions",
    "inference",
    "unlabeled",
    "unlabelled",
    "unknown",
}
_SIDE_FOLDERS = {"mask", "masks", "labels", "annotations", "thumbnails", "sample", "samples", *_UNLABELLED}
_SIDECAR_EXTENSIONS = (
    ".txt",
    ".md",
    ".json",
    ".jsonl",
    ".xml",
    ".xmp",
    ".csv",
    ".tsv",
    ".yaml",
    ".yml",
    ".aae",
)


def list_folders(tree: Tree, reading: Reading) -> Listing:
    """The one plausible reading of `tree`, or the one that the user chose."""
    layout = reading.choices.layout
    if layout == "names":
        return _by_file_names(tree, reading)
    if layout != "classes":
        inner = tree.unwrapped()
        if inner is not tree:
            _leave_loose(tree)
        tree = inner
    if layout == "inner":
        entries = [entry for part in tree.children for entry in _classes(part.unwrapped(), "train", reading)]
        return Listing(entries, f"a folder per class inside each of {_names(tree.children)}")
    if layout != "classes":
        if found := _splits(tree, reading) or _splits_in_classes(tree, reading) or _in_images(tree, reading):
            return found
        _refuse_shared_subfolders(tree, reading)
    if tree.images and len(tree.children) < 2 and not (reading.test_only and tree.children):
        raise _no_classes(tree, f"{len(tree.images):,} images, but no folders of classes", reading)
    return Listing(_classes(tree, "train", reading), "a folder per class")


def _names(trees: Sequence[Tree]) -> str:
    return printable(format_list(tree.name for tree in trees))


def _is_named(tree: Tree, words: set[str]) -> bool:
    return bool(words & set(words_of(tree.name)))


def _leave_loose(tree: Tree) -> None:
    if tree.images:
        warn(
            f"{len(tree.images):,} images directly in {tree.path} have no class, and are left out: "
            f"{format_list((Path(path).name for path in tree.images), 3)}."
        )


def _classes(tree: Tree, role: Role, reading: Reading) -> list[Entry]:
    _leave_loose(tree)
    if tree.empty:
        warn(f"These folders in {tree.path} have no images: {_names(tree.empty)}.")
    _name_other_files([*tree.children, *tree.empty], reading)
    return [Entry(path, group.name, role) for group in tree.children for path in group.all_images()]


def _name_other_files(groups: Sequence[Tree], reading: Reading) -> None:
    sidecars = []
    for path in (path for group in groups for path in group.all_other_files()):
        if path.lower().endswith(_SIDECAR_EXTENSIONS):
            sidecars.append(path)
        else:
            reading.skip(path, "its extension is not that of a known image format")
    if sidecars:
        warn(f"Text files among the images are not read: {format_list(sidecars, 3)}.")


def _has_classes(part: Tree) -> bool:
    """`test/test/*.jpg` and `test/unknown/*.jpg` are how unlabelled images are fed to a folder reader."""
    if len(part.children) != 1:
        return len(part.children) > 1
    only = part.children[0]
    is_filler = only.name.lower() in PLAIN_ROLES or _is_named(only, _CONTAINERS | _UNLABELLED)
    return not (is_filler or label_key(only.name) == label_key(part.name))


def _splits(tree: Tree, reading: Reading) -> Listing | None:
    named = [(child, role) for child in tree.children if (role := role_of(child.name))]
    parts = [
        (child, role)
        for child, role in named
        if _has_classes(child.unwrapped()) and not _is_named(child, _SIDE_FOLDERS)
    ]
    if not parts:
        return _flat_splits(tree, named, reading)
    used = {child.path for child, _ in parts}
    others = [child for child in tree.children if child.path not in used]
    rivals = [child for child in others if not (role_of(child.name) or _is_named(child, _SIDE_FOLDERS))]
    if rivals and len({role for _, role in named}) == 1 and reading.choices.layout != "splits":
        first = parts[0][0]
        raise UsageError(
            f"{tree.path} can be read in two ways. If {first.name} is a split, its classes are "
            f"{_names(first.unwrapped().children)}, and {_names(rivals)} is left out: give "
            f"{reading.option('layout=splits')}. If the classes are {_names(tree.children)}, give "
            f"{reading.option('layout=classes')}."
        )
    _leave_loose(tree)
    for other in others:
        cause = "has no folders of classes" if role_of(other.name) else "is not a train, val or test folder"
        count = sum(1 for _ in other.all_images())
        warn(f"{other.path} {cause}, so its {count:,} images are left out.")
    entries = [entry for child, role in parts for entry in _classes(child.unwrapped(), role, reading)]
    places = (f"{child.unwrapped().path.relative_to(tree.path)} ({role})" for child, role in parts)
    return Listing(entries, f"a folder per class in {format_list(places)}")


def _flat_splits(tree: Tree, named: list[tuple[Tree, Role]], reading: Reading) -> Listing | None:
    """Folders that are named after splits, but hold their images directly."""
    roles_by_rest = defaultdict(set)  # `train_images` and `test1` differ in nothing else that matters
    for child, role in named:
        rest = {word for word in words_of(without_role(child.name)) if not word.isdecimal()}
        roles_by_rest[frozenset(rest - _CONTAINERS - {"set", "data"})].add(role)
    all_named = len(named) == len(tree.children) and len({role for _, role in named}) > 1
    if not (all_named or any(len(roles) > 1 for roles in roles_by_rest.values())):
        return None  # a class may be called "train" or "test tube"
    classes = {without_role(child.name) for child, role in named if role == "train"}
    in_classes = all(without_role(child.name) in classes for child, _ in named)
    if len(named) == len(tree.children) and len(classes - _CONTAINERS - _SIDE_FOLDERS) > 1 and in_classes:
        _name_other_files(tree.children, reading)
        entries = [
            Entry(path, without_role(child.name), role)
            for child, role in named
            for path in child.all_images()
        ]
        return Listing(entries, f"a folder for each split and class, such as {named[0][0].name}")
    error = _no_classes(
        tree, f"the splits {_names([child for child, _ in named])}, but no classes in them", reading
    )
    raise UsageError(f"{error} If these folders are the classes, give {reading.option('layout=classes')}.")


def _no_classes(tree: Tree, seen: str, reading: Reading) -> UsageError:
    return UsageError(
        f"{tree.path} has {seen}. Put the images in one folder per class, or add a label file with the "
        f"columns path and label. If their names start with their class, as in cat.1.jpg, give "
        f"{reading.option('layout=names')}."
    )


def _splits_in_classes(tree: Tree, reading: Reading) -> Listing | None:
    parts = [(group, part, role_of(part.name)) for group in tree.children for part in group.children]
    roles = {role for _, _, role in parts}
    if None in roles or len(roles) < 2 or not all(group.children for group in tree.children):
        return None
    if any(len(part.children) > 1 for _, part, _ in parts):
        raise UsageError(f"{tree.path} holds several data sets: {_names(tree.children)}. Give one of them.")
    for folder in (tree, *tree.children):
        _leave_loose(folder)
    _name_other_files(tree.children, reading)
    entries = [
        Entry(path, group.name, role) for group, part, role in parts if role for path in part.all_images()
    ]
    return Listing(entries, "a folder per class, with a folder per split inside")


def _in_images(tree: Tree, reading: Reading) -> Listing | None:
    inner = [
        child for child in tree.children if child.name.lower() in _CONTAINERS and len(child.children) > 1
    ]
    if len(inner) != 1:
        return None
    if others := [child for child in tree.children if child is not inner[0]]:
        warn(f"The classes are in {inner[0].path}, so {_names(others)} is left out.")
    found = list_folders(inner[0], reading)
    return found._replace(layout=f"{found.layout}, under {inner[0].name}")


def _refuse_shared_subfolders(tree: Tree, reading: Reading) -> None:
    """`day/{cat,dog}` beside `night/{cat,dog}` does not say which level the classes are."""
    nested = [child.unwrapped() for child in tree.children if len(child.unwrapped().children) > 1]
    if len(nested) < max(2, len(tree.children) / 2):
        return
    shared = set.intersection(*({label_key(group.name) for group in part.children} for part in nested))
    if len(shared) > 1:
        raise UsageError(
            f"{tree.path} can be read in two ways. If the classes are {_names(tree.children)}, give "
            f"{reading.option('layout=classes')}. If they are {format_list(sorted(shared))}, give "
            f"{reading.option('layout=inner')}, or name the outer folders train and test."
        )


def _by_file_names(tree: Tree, reading: Reading) -> Listing:
    """The class is what comes before the number in `cat.1.jpg` or `great_dane_12.jpg`."""
    entries, unlabelled = [], []
    for path in tree.all_images():
        label = re.sub(r"[\W_]*\d+\W*$", "", Path(path).stem)
        role = role_among(Path(path).relative_to(tree.path).parts[:-1]) or "train"
        if label:
            entries.append(Entry(path, label, role))
        else:
            unlabelled.append(path)
    if unlabelled:
        warn(f"{len(unlabelled):,} names hold no class, and are left out: {format_list(unlabelled, 3)}.")
    return Listing(entries, "classes in the files' names")
