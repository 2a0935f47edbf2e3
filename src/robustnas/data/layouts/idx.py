"""Fashion-MNIST (Xiao et al., 2017) and other sets in MNIST's IDX layout."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from robustnas.core.errors import UsageError, first_line
from robustnas.data.dataset import Pixels
from robustnas.data.entries import Source
from robustnas.data.layouts.arrays import from_arrays, read_names
from robustnas.data.reading import Reading

FASHION_MINI = Path(__file__).parents[1] / "fashion_mini"


def _read(folder: Path, name: str) -> Pixels:
    path = folder / name if (folder / name).is_file() else folder / f"{name}.gz"
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if raw[:3] != b"\0\0\x08":
            raise ValueError("its header is wrong")
        shape = np.frombuffer(raw, dtype=">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, dtype=np.uint8, offset=4 + 4 * raw[3]).reshape(shape)
    except (OSError, ValueError, EOFError, IndexError, zlib.error) as error:
        raise UsageError(
            f"{path} is missing or is not an IDX file ({first_line(error)}). Download it."
        ) from None


def read_idx(folder: Path, reading: Reading) -> Source | None:
    if not any(folder.glob("train-images-idx3-ubyte*")):
        return None
    train, test = (
        (_read(folder, f"{part}-images-idx3-ubyte"), _read(folder, f"{part}-labels-idx1-ubyte"))
        for part in ("train", "t10k")
    )
    # The files do not say whether they hold clothes or digits; only the folder's name does.
    fashion = "fashion" in "".join(folder.resolve().parts[-2:]).lower()
    names = read_names((FASHION_MINI if fashion else folder) / "classes.txt")
    return from_arrays(folder, {"train": train, "test": test}, names, reading, "IDX files")
