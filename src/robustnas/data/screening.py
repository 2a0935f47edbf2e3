"""Finds what lies among labelled images but is none: masks, unlabelled folders, unknown splits."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.data.decoded import ImageFiles
from robustnas.data.entries import Listing
from robustnas.data.folders import Tree
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_of, unknown_splits, words_of

_UNLABELLED = re.compile(
    r"(no|without|missing)(labels?|class|category|tags?)"
    r"|(un|not|non|notyet|tobe)(label?led|sorted|classified|categori[sz]ed|tagged|annotated|assigned)"
    r"|(to|needs?)(label|labell?ing|sort|classify|annotate|tag)"
)
_MASK_FOLDER = re.compile(
    r"masks?|seg(ment\w*|s|maps?)?|gts?|truth|groundtruth|labels?|annotations?|anns?|trimaps?"
)
_AFFIX_END = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d_])|(?<=[^\W\d_])(?=\d)")
_PAIRS_TRIED = 8
_MOST_MASK_LEVELS = 8
_LEVELS = np.dtype([("stamp", "<u8"), ("levels", "<i4")])


def screened(tree: Tree, reading: Reading) -> Tree:
    """`tree` without the images that its folders would give a wrong class or split."""
    reading.omit(_masks(tree, reading), "it is the mask of another image")
    if reading.choices.layout != "classes":
        for folder in tree.folders():
            siblings = folder.children
            roles = [role_of(child.name) for child in siblings]
            are_splits = len(set(filter(None, roles))) > 1 and (
                all(roles) or all(c.children for c in siblings)
            )
            variants = unknown_splits(c.name for c in siblings if role_of(c.name)) if are_splits else set()
            # One of only two folders is a class, as when the task is to find missing labels.
            has_others = len(siblings) > 2 or any(child.children for child in siblings)
            for child in siblings:
                if child.name in variants:
                    reading.omit(
                        [*child.all_images()], f"{child.name} is not the train, validation or test split"
                    )
                elif has_others and _UNLABELLED.fullmatch("".join(words_of(child.name))):
                    remedy = f"If it is a class, give {reading.option('layout=classes')}."
                    reading.omit(
                        [*child.all_images()], f"the folder {child.name} holds unlabelled images", remedy
                    )
    return tree.without(reading.omitted) if reading.omitted else tree


def _stem(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2].rpartition(".")[0].lower()


def _keys(stem: str) -> Iterator[tuple[str, str]]:
    """What a file may share with its photo, and what is then its own: all, all but an affix, or numbers."""
    yield stem, ""
    for found in _AFFIX_END.finditer(stem):
        end = found.start() + found[0].startswith((")", "]"))  # as in `name (1)_mask`
        yield stem[:end], f"*{stem[end:]}"
        yield stem[found.end() :], f"{stem[: found.end()]}*"
    yield " ".join(re.findall(r"\d+", stem)), stem


def _masks(tree: Tree, reading: Reading) -> list[str]:
    """Files that are named after another image in one way, if those tried have far fewer shades than it."""
    kinds: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    folders = {folder.path: folder.images for folder in tree.folders() if folder.images}
    apart = {
        path
        for path in folders
        if any(map(_MASK_FOLDER.fullmatch, words_of(str(path.relative_to(tree.path)))))
    }
    elsewhere = _by_key(
        [image for path in folders if path not in apart for image in folders[path]] if apart else []
    )
    for path, images in folders.items():
        forms = {re.sub(r"\d+", "", image[len(str(path)) :]) for image in images}
        photos = elsewhere if path in apart else _by_key(images) if len(forms) > 1 else {}
        for image in images if photos else ():
            partners = {photo: own for key, own in _keys(_stem(image)) for photo in photos.get(key, ())[:3]}
            partners.pop(image, None)
            for rank, (photo, own) in enumerate(list(partners.items())[:3]):
                form = re.sub(r"\d+", "", own), image.rpartition(".")[2], path.name if path in apart else ""
                kinds[*form, str(rank)].append((image, photo))
    masks: set[str] = set()
    for pairs_of_kind in sorted(kinds.values(), key=len, reverse=True)[:50]:
        tried = pairs_of_kind[:: len(pairs_of_kind) // _PAIRS_TRIED + 1]
        mask, partner = (
            _levels(tree.path, [path for pair in tried for path in pair], reading).reshape(-1, 2).T
        )
        if np.mean((mask > 0) & (mask <= _MOST_MASK_LEVELS) & (partner > 2 * mask + 2)) >= 0.75:
            masks.update(path for path, _ in pairs_of_kind)
    return sorted(masks)


def _by_key(images: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for image in images:
        stem = _stem(image)
        for key in {stem, " ".join(re.findall(r"\d+", stem))} - {""}:
            found[key].append(image)
    return found


def _levels(root: Path, paths: list[str], reading: Reading) -> np.typing.NDArray[np.int64]:
    """How many shades make up 95% of each image, or 0 if it cannot be read."""

    def count(path: str) -> tuple[int]:
        with reading.decoder().opened(path) as image:
            image.draft(None, (256, 256))
            sample = image.resize((48, 48), Image.Resampling.NEAREST)
            values = np.asarray(sample if sample.mode.startswith(("I", "F")) else sample.convert("L"))
        if image.format == "JPEG":  # which blurs black and white
            values = np.where(values <= 12, 0, np.where(values >= 243, 255, values))
        counts = np.sort(np.unique(values, return_counts=True)[1])[::-1]
        return (int(np.searchsorted(counts.cumsum(), 0.95 * values.size)) + 1,)

    found, readable = ImageFiles(root, paths, Reading()).records(
        "levels", _LEVELS, np.arange(len(paths)), count
    )
    levels = np.zeros(len(paths), dtype=np.int64)
    levels[readable] = found["levels"]
    return levels


def without_unknown_splits(listing: Listing, reading: Reading) -> Listing:
    """Rows whose split column says `fog` or `test_fog`, beside others that say `train` and `test`."""
    if listing.split_column is None or (reading.choices.split or "").lower() == "none":
        return listing
    cells = [dict(entry.cells).get(listing.split_column, "") for entry in listing.entries]
    rows, unknown = list(zip(listing.entries, cells, strict=True)), unknown_splits(filter(None, cells))
    for name in sorted(unknown):
        paths = [entry.name or entry.path for entry, cell in rows if cell == name]
        reading.omit(paths, f"{name} is not the train, validation or test split")
    return listing._replace(entries=[entry for entry, cell in rows if cell not in unknown])


def refuse_several_labels(listing: Listing, reading: Reading) -> None:
    """Cells such as `rust scab`, beside `rust` and `scab`, give an image several classes."""
    labels = {entry.label for entry in listing.entries}
    words = {label: frozenset(re.findall(r"[^\s,;|+&/\[\]'\"]+", label.casefold())) for label in labels}
    items = {
        label: frozenset(re.findall(r"[^\s,;|\[\]'\"][^,;|\[\]'\"]*", label.casefold())) for label in labels
    }
    combined: set[str] = set()
    for parts in (words, items):
        alone = {part for each in parts.values() if len(each) == 1 for part in each}
        combined |= {label for label, each in parts.items() if len(each) > 1 and each <= alone}
    listed = {label for label in labels if re.search("[;|]", label)}
    combined |= {label for label in listed if len(items[label]) > 1 and items[label] & alone}
    # Some tags never occur alone, but then many cells hold all of another cell.
    known = set(words.values())
    longer = {
        label for label, each in words.items() if len(each) > 1 and any(each - {w} in known for w in each)
    }
    combined |= longer if len(longer) >= max(5, len(labels) / 2) else longer & listed
    if combined and reading.choices.combinations is None:
        raise UsageError(
            f"{reading.name} has cells with several labels, such as "
            f"{format_list(map(excerpt, sorted(combined)), 2)}. Give each image one class. If each "
            f"combination is a class, give {reading.option('combinations=classes')}."
        )
