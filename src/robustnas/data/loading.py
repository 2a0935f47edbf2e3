"""From a data set's name, path or objects to its three splits."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch.utils.data

from robustnas.core.archives import is_archive
from robustnas.core.downloads import Remote, fetch
from robustnas.core.errors import UsageError, format_list, unknown
from robustnas.core.registry import fold_name
from robustnas.data import DEFAULT_DATA
from robustnas.data.checks import cautions, skipped_warnings, too_dark
from robustnas.data.classes import printable
from robustnas.data.dataset import ROLES, Dataset, Origin, Role, Source, Split, is_old_fingerprint
from robustnas.data.decoded import PictureFiles
from robustnas.data.layouts.idx import FASHION_MINI
from robustnas.data.layouts.objects import read_objects
from robustnas.data.layouts.recognition import read_path
from robustnas.data.reading import Reading, parse_size, split_choices
from robustnas.data.splitting import Splitter, given_splits
from robustnas.data.stores import identified, ready
from robustnas.data.summary import show

Data = str | Path | Dataset | torch.utils.data.Dataset[Any] | tuple[Any, Any] | Mapping[str, Any]

_TORONTO = "https://www.cs.toronto.edu/~kriz"
_STANFORD = "http://ufldl.stanford.edu/housenumbers"
_ZALANDO = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
DOWNLOADS = {
    "cifar10": (Remote(f"{_TORONTO}/cifar-10-python.tar.gz", "md5:c58f30108f718f92721af3b95e74349a"),),
    "cifar100": (Remote(f"{_TORONTO}/cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85"),),
    "svhn": (
        Remote(f"{_STANFORD}/train_32x32.mat", "md5:e26dedcc434d2e4c54c9b2d4a06d8373"),
        Remote(f"{_STANFORD}/test_32x32.mat", "md5:eb5a983be6a315427106f1b164d9cef3"),
    ),
    "tiny-imagenet-200": (
        Remote("http://cs231n.stanford.edu/tiny-imagenet-200.zip", "md5:90528d7ca1a48142e341f4ef8d21d0de"),
    ),
    "fashion-mnist": (
        Remote(f"{_ZALANDO}/train-images-idx3-ubyte.gz", "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        Remote(f"{_ZALANDO}/train-labels-idx1-ubyte.gz", "md5:25c81989df183df01b3e8a0aad5dffbe"),
        Remote(f"{_ZALANDO}/t10k-images-idx3-ubyte.gz", "md5:bef4ecab320f06d8554ea6380940ec79"),
        Remote(f"{_ZALANDO}/t10k-labels-idx1-ubyte.gz", "md5:bb300cfdad3c16e7a12a480ee83cd310"),
    ),
}


def data_names() -> list[str]:
    return [DEFAULT_DATA, *DOWNLOADS, "imagenet"]


def load_data(
    data: Data = DEFAULT_DATA,
    *,
    image_size: int | str | tuple[int, int] | None = None,
    image_channels: int | None = None,
    split_seed: int = 0,
    cropped: bool = False,
    splits: Collection[Role] = ROLES,
    reader: str | None = None,
) -> Dataset:
    """Read a data set, cut the splits that it lacks, and log what was read.

    Args:
        data: A name or a path; a torch Dataset of (image, label); a pair of arrays, images and labels; or
            a dict of those two by split. What this function returned is given back as it is.
        image_size: A side, or height and width. By default it follows the images.
        image_channels: 1 or 3, for image files. By default 3 if any is in colour.
        split_seed: Gives other splits. Commands leave it at 0, so that all see the same test images.
        cropped: Keep the central 87.5% of each image, as for ImageNet, rather than all of it.
        splits: Those that will be used. The others are decoded only if they are read after all.
        reader: The reader that a stored run or model names, whose pixels and splits are then reproduced.

    Returns:
        The splits `train`, `validation` and `test`, the names in `classes`, and any `warnings`.

    Example:
        >>> data = robustnas.load_data("photos", image_size=48)
        >>> images, labels = data.test.tensors()
    """
    legacy = reader == "1"
    if isinstance(data, Dataset):
        dataset = _as_legacy(data) if legacy else data
    else:
        reading = Reading(
            size=parse_size(image_size), channels=image_channels, cropped=cropped, legacy=legacy
        )
        dataset = read_data(data, reading, split_seed).dataset(splits)
        show(dataset, dataset.splits)
    return dataset


def split_as_trained(dataset: Dataset, fingerprint: str) -> Dataset:
    """`dataset`, or its splits of release 0.1 if those have the training images that `fingerprint` names."""
    if not is_old_fingerprint(fingerprint) or dataset.train.matches(fingerprint):
        return dataset
    old = _as_legacy(dataset)
    return old if old.train.matches(fingerprint) else dataset


def _as_legacy(dataset: Dataset) -> Dataset:
    origin = dataset.origin
    if dataset.train.legacy:
        return dataset
    if origin.data is None:  # put together by its caller
        old = {role: replace(split, legacy=True) for role, split in dataset.splits.items()}
        return replace(dataset, train=old["train"], validation=old["validation"], test=old["test"])
    reading = Reading(size=origin.image_size, channels=origin.image_channels, legacy=True)
    return replace(read_data(origin.data, reading, origin.split_seed).dataset(), name=dataset.name)


@dataclass(frozen=True)
class Found:
    """Data that has been recognised, but neither split nor decoded."""

    name: str
    source: Source
    reading: Reading
    origin: Origin
    path: Path | None

    def file_names(self, content: int) -> list[str]:
        store = next(iter(self.source.splits.values())).store
        return store.named(content) if isinstance(store, PictureFiles) else []

    def cut(self, needed: Collection[Role] = ROLES) -> tuple[dict[Role, Split], str]:
        """The three splits with their hashes, the `needed` ones decoded; and the layout in words."""
        given = given_splits(self.source)
        if len(given) == 1:
            given = {"train": next(iter(given.values()))}
        if "train" not in given:
            raise UsageError(f"{self.name} has validation and test data, but no train split. Add one.")
        if "train" in needed:  # decoding hashes too, so that each file is read once
            given["train"] = ready(given["train"])
        if len(self.source.classes) < 2 or not len(given["train"]):
            skipped = self.reading.skipped
            raise UsageError(
                f"{self.name} needs training images of two or more classes, but has {self._classes()}."
                + (f" These could not be read: {format_list(skipped, 3)}." if skipped else "")
            )
        splits, how = Splitter(len(self.source.classes), self.origin.split_seed, self.path).completed(given)
        splits = {role: (ready if role in needed else identified)(split) for role, split in splits.items()}
        if empty := [role for role, split in splits.items() if not len(split)]:
            raise UsageError(
                f"{self.name} is too small to split: no image is left for the {empty[-1]} split. It needs "
                "three or more of each class, and a training image never becomes a test image. Add some."
            )
        return splits, f"{self.source.layout}; {how}"

    def dataset(self, needed: Collection[Role] = ROLES) -> Dataset:
        splits, layout = self.cut(needed)
        warnings = list(cautions(splits, self.source.classes, self.file_names, needed))
        if "train" in needed:
            warnings += too_dark(splits["train"])
        return self.holding(splits, layout, warnings)

    def holding(self, splits: Mapping[Role, Split], layout: str, warnings: list[str]) -> Dataset:
        source, skipped = self.source, sorted(self.reading.skipped)
        symbols = all(len(name) == 1 for name in source.classes)
        flips = not (symbols or re.search("digit|svhn", Path(self.reading.name).name.lower()))
        return Dataset(
            self.name,
            splits["train"],
            splits["validation"],
            splits["test"],
            source.classes,
            flips,
            source.cropped,
            skipped,
            [*skipped_warnings(skipped), *map(printable, self.reading.warnings), *warnings],
            printable(layout),
            source.scale,
            self.origin,
        )

    def _classes(self) -> str:
        return f"only {format_list(self.source.classes)}" if len(self.source.classes) == 1 else "none"


def read_data(data: Data, reading: Reading, split_seed: int) -> Found:
    origin = Origin(None, reading.size, reading.channels, split_seed)
    if not isinstance(data, str | Path):
        name = "arrays" if isinstance(data, tuple | list | dict) else type(data).__name__
        reading = replace(reading, name=name)
        return Found(name, _marked(read_objects(data, reading), reading), reading, origin, None)
    name, settings, choices = split_choices(str(data))
    path, reading = _locate(name), replace(reading, name=printable(name), choices=choices)
    location = str(path.resolve()) if path == Path(name).expanduser() else name
    source = _marked(read_path(path, reading), reading)
    return Found(printable(str(data)), source, reading, replace(origin, data=location + settings), path)


def _marked(source: Source, reading: Reading) -> Source:
    splits = {role: replace(split, legacy=reading.legacy) for role, split in source.splits.items()}
    return replace(source, splits=splits)


def can_find(data: str) -> bool:
    name = split_choices(data)[0]
    return Path(name).expanduser().exists() or fold_name(name) in map(fold_name, data_names())


def _locate(data: str) -> Path:
    path = Path(data).expanduser()
    if data and path.exists():
        return path
    name = next((name for name in data_names() if fold_name(name) == fold_name(data)), None)
    if name == DEFAULT_DATA:
        return FASHION_MINI
    if name == "imagenet":
        raise UsageError(
            "ImageNet needs registration at image-net.org. Put ILSVRC2012_img_train.tar, "
            "ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz in one folder, and give it as the data."
        )
    if name is None:
        raise UsageError(f"There is no file or folder {data}. {unknown('data set', path.name, data_names())}")
    folder, first = fetch(name, DOWNLOADS[name]), DOWNLOADS[name][0].name
    return folder / first if is_archive(folder / first) else folder
