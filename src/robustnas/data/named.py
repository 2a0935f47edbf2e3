"""The data sets that can be given by name."""

from pathlib import Path

from robustnas.core.archives import is_archive
from robustnas.core.downloads import Remote, fetch
from robustnas.core.errors import UsageError, unknown
from robustnas.core.registry import fold_name
from robustnas.data import DEFAULT_DATA
from robustnas.data.layouts.idx import FASHION_MINI
from robustnas.data.reading import split_choices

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


def can_find(data: str) -> bool:
    name = split_choices(data)[0]
    return Path(name).expanduser().exists() or fold_name(name) in map(fold_name, data_names())


def locate(data: str) -> Path:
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
