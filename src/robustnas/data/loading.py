"""From a data set's name or path to its three splits."""

import re
from dataclasses import replace
from pathlib import Path

from robustnas.core.archives import is_archive, unpacked
from robustnas.core.downloads import Remote, fetch
from robustnas.core.errors import UsageError, unknown
from robustnas.core.progress import log
from robustnas.core.registry import fold_name
from robustnas.data.arrays import read_npz_folder
from robustnas.data.cifar import read_cifar
from robustnas.data.dataset import Dataset, Source, Split, hold_out
from robustnas.data.folders import read_folder, subfolders
from robustnas.data.idx import FASHION_MINI, read_idx
from robustnas.data.imagenet import read_imagenet, read_tiny_imagenet
from robustnas.data.label_sheets import SHEET_ENDINGS, label_sheets_in, read_label_sheet
from robustnas.data.pictures import Wanted, is_picture, parse_size, resize_all
from robustnas.data.svhn import read_svhn

DEFAULT_DATA = "fashion-mini"
Data = str | Path | Dataset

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
) -> Dataset:
    """Read DATA. Splits depend on `split_seed` alone, so every command sees the same test images."""
    if isinstance(data, Dataset):
        return data
    path, wanted = _locate(str(data)), Wanted(parse_size(image_size), image_channels)
    source = _read(path, wanted)
    for cause in source.skipped:
        log.warning("Skipped %s.", cause)
    train, validation, test = source.train, source.validation, source.test
    if test is None:
        train, test = hold_out(train, 0.2, 10_000, split_seed)
    if validation is None:
        train, validation = hold_out(train, 0.1, max(5_000, 10 * len(source.classes)), split_seed)
    if min(len(validation), len(test)) == 0 or len(source.classes) < 2:
        raise UsageError(
            f"{data} is too small to split. It needs two classes, and three or more images of each."
        )
    if test.image_shape != train.image_shape:
        raise UsageError(
            f"{data} has training images of {train.image_shape} but test images of {test.image_shape}."
        )
    symbols = all(len(name) == 1 for name in source.classes)
    flips = not (symbols or re.search("digit|svhn", Path(data).name.lower()))
    return Dataset(str(data), train, validation, test, source.classes, flips, source.cropped, source.skipped)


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


def _read(path: Path, wanted: Wanted) -> Source:
    if is_archive(path):
        return _read(unpacked(path), wanted)
    if path.is_file():
        if path.suffix.lower() not in SHEET_ENDINGS:
            raise UsageError(
                f"{path} is not an archive or a label CSV. Give the folder that holds the data set."
            )
        return read_label_sheet(path, wanted)
    for read_arrays in (read_npz_folder, read_cifar, read_svhn, read_idx):
        if source := read_arrays(path):
            return _resized(source, wanted.size)
    if source := read_tiny_imagenet(path, wanted) or read_imagenet(path, wanted):
        return source
    if sheets := label_sheets_in(path):
        if len(sheets) > 1:
            raise UsageError(
                f"{path} has several label files. Give one of them, with a split column if needed."
            )
        return read_label_sheet(sheets[0], wanted)
    inner = subfolders(path) or [file for file in path.iterdir() if is_archive(file)]
    if len(inner) == 1 and not (
        inner[0].is_dir() and any(is_picture(file.name) for file in inner[0].iterdir())
    ):
        return _read(inner[0], wanted)  # a wrapper, as archives often have
    return read_folder(path, wanted)


def _resized(source: Source, size: tuple[int, int] | None) -> Source:
    def resize(split: Split) -> Split:
        if size is None or size == split.image_shape[1:]:
            return split
        return Split.of(resize_all(split.pixels(), size), split.labels)

    return replace(source, train=resize(source.train), test=source.test and resize(source.test))
