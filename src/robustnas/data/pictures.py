"""Decodes picture files of any mode and size into one shape."""

import re
import statistics
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from robustnas.core import limits
from robustnas.core.errors import UsageError, check_range, excerpt, first_line
from robustnas.data.dataset import Pixels
from robustnas.networks.graph import Shape

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC is listed so that such photos are named as unreadable, not passed over in silence.
_PICTURE_NAME = re.compile(
    r"[^.].*\.(jp(e?g|e)|jfif|png|bmp|gif|tiff?|webp|p[pgb]m|avif|hei[cf])", re.I | re.S
)
_LARGEST_DEFAULT_SIDE = 64
_CENTRE_CROP = 0.875


class UnreadablePictureError(UsageError):
    """One file cannot be used as an image."""


@dataclass(frozen=True)
class Wanted:
    """The shape that a caller needs. Whatever is None follows the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None


def parse_size(size: int | str | tuple[int, int] | None) -> tuple[int, int] | None:
    """Height and width from 64, "64" or "48x64"."""
    if size is None:
        return None
    parts = size if isinstance(size, tuple) else str(size).lower().replace("×", "x").split("x")
    if len(parts) > 2 or not all(str(part).strip().isdecimal() for part in parts):
        raise UsageError(f"Write the image size as 64 or as HEIGHTxWIDTH, not {excerpt(size)}.")
    for part in parts:
        check_range("The image size", int(part), 1, limits.IMAGE_SIDE)
    return int(parts[0]), int(parts[-1])


def is_picture(name: str) -> bool:
    return bool(_PICTURE_NAME.fullmatch(name))


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    too_large = f"{path}: it is over the limit of {limits.IMAGE_PIXELS:,} pixels"
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadablePictureError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadablePictureError(f"{path}: it is not a picture in a known format") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UnreadablePictureError(
            f"{path}: {getattr(error, 'strerror', None) or first_line(error)}"
        ) from None


def natural_shape(paths: Iterable[str], wanted: Wanted) -> Shape:
    """Small pictures of one size keep it. Others become squares of their median side, 64 at most."""
    if wanted.size and wanted.channels:
        return wanted.channels, *wanted.size
    sizes, colour = [], False
    for path in paths:
        try:
            with warnings.catch_warnings(action="ignore"), _opened(path) as image:
                sizes.append((image.height, image.width))
                colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
        except UnreadablePictureError:
            continue  # decoding names it
    size = sizes[0] if sizes else (1, 1)
    if len(set(sizes)) > 1 or max(size) > _LARGEST_DEFAULT_SIDE:
        side = min(_LARGEST_DEFAULT_SIDE, statistics.median_low(min(pair) for pair in sizes))
        size = (side, side)
    return wanted.channels or (3 if colour else 1), *(wanted.size or size)


def decode(path: str | Path, shape: Shape, *, cropped: bool = False) -> Pixels:
    """H×W×C bytes: upright, at 8 bits, with transparent parts on white."""
    if shape[0] not in (1, 3):
        raise UsageError(f"Picture files give 1 or 3 channels, but {shape[0]} are needed. Use .npz files.")
    with _opened(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image, dtype=np.float64)
            if image.mode.startswith("I;16") or values.max() > 255:
                values = values / 257
            elif image.mode == "F" and values.max() <= 1:
                values = values * 255
            image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB" if shape[0] == 3 else "L")
        if cropped:
            image = ImageOps.fit(
                image, (shape[2], shape[1]), Image.Resampling.BILINEAR, (1 - _CENTRE_CROP) / 2
            )
        return _resized(image, shape[1:])


def _resized(image: Image.Image, size: tuple[int, int]) -> Pixels:
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)).reshape(*size, -1)


def resize_all(images: Pixels, size: tuple[int, int]) -> Pixels:
    """N×H×W×C bytes at another height and width, resized as `decode` does."""
    resized = np.empty((len(images), *size, images.shape[3]), dtype=np.uint8)
    for source, target in zip(images, resized, strict=True):
        for channel in range(images.shape[3]):
            target[..., channel] = _resized(Image.fromarray(source[..., channel]), size)[..., 0]
    return resized
