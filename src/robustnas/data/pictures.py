"""Decodes image files of any mode and size into one shape."""

import math
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from robustnas.core import limits
from robustnas.core.errors import UsageError, first_line, import_extra
from robustnas.data.classes import printable
from robustnas.data.dataset import Pixels
from robustnas.data.hashing import hash_jpeg, hash_parts, size_prefix
from robustnas.data.scales import Scale, finite_range, to_bytes
from robustnas.networks.graph import Shape

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
_PICTURE_NAME = re.compile(
    r"[^.].*\.(jp(e?g|e)|jfif|png|bmp|gif|tiff?|webp|p[pgb]m|avif|hei[cf])", re.I | re.S
)
_DEEP_COLOUR = re.compile(r"(RGBA?;16)([BLN])")
_CENTRE_CROP = 0.875
_PIXELS_AT_ONCE = 50_000_000
_LARGE = 2**20


class UnreadablePictureError(UsageError):
    """One file cannot be used as an image."""


class Header(NamedTuple):
    """What decides a set's shape and scale. The range is read only from deep images."""

    height: int
    width: int
    colour: bool
    deep: bool = False
    whole: bool = True
    low: float = 0.0
    high: float = 0.0


class _PixelBudget:
    """Holds threads back while others have large images in memory."""

    def __init__(self) -> None:
        self._used = 0
        self._freed = threading.Condition()

    @contextmanager
    def spending(self, pixels: int) -> Iterator[None]:
        with self._freed:
            self._freed.wait_for(lambda: not self._used or self._used + pixels <= _PIXELS_AT_ONCE)
            self._used += pixels
        try:
            yield
        finally:
            with self._freed:
                self._used -= pixels
                self._freed.notify_all()


_budget = _PixelBudget()


def is_picture(name: str) -> bool:
    return bool(_PICTURE_NAME.fullmatch(name))


def is_heic(path: str | Path) -> bool:
    return str(path).lower().endswith((".heic", ".heif"))


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    Image.init()
    try:
        if is_heic(path) and "HEIF" not in Image.OPEN:
            import_extra("pillow_heif", "heic").register_heif_opener()
        image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
        try:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
        finally:
            image.close()
        return
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        cause = f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels"
    except UnidentifiedImageError:
        cause = "it is not an image in a known format"
    except MemoryError:
        raise  # the machine's fault, which must not change the data set
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        cause = getattr(error, "strerror", None) or first_line(error).rstrip(".")
    raise UnreadablePictureError(printable(f"{path}: {cause}"))


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _has_deep_colour(image: Image.Image) -> bool:
    return any(_DEEP_COLOUR.fullmatch(_raw_mode(tile)) for tile in getattr(image, "tile", ())[:1])


def _low_bytes(path: str | Path) -> Pixels:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it gives the low one."""
    with Image.open(path) as image:
        mode = _raw_mode(image.tile[0])
        order = sys.byteorder[0].upper() if mode[-1] == "N" else mode[-1]
        other = mode[:-1] + ("L" if order == "B" else "B")
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)


def _load(image: Image.Image, path: str | Path, legacy: bool = False) -> NDArray[Any] | None:
    """Decode `image` and turn it upright. Returns its values if they have more than 8 bits."""
    deep_colour = not legacy and _has_deep_colour(image)
    ImageOps.exif_transpose(image, in_place=True)
    image.load()
    if deep_colour:
        values = np.asarray(image).astype(np.uint16)
        values <<= 8
        values |= _low_bytes(path)
        return values
    return np.asarray(image) if image.mode.startswith(("I", "F")) else None


def read_header(path: str | Path) -> Header:
    with _opened(path) as image:
        header = Header(image.height, image.width, image.mode == "P" or Image.getmodebase(image.mode) != "L")
        if not (image.mode.startswith(("I", "F")) or _has_deep_colour(image)):
            return header
        with _budget.spending(2 * image.width * image.height):
            values = _load(image, path)
            assert values is not None
            low, high = finite_range(values[..., :3] if values.ndim == 3 else values)
        return header._replace(deep=True, whole=values.dtype.kind != "f", low=low, high=high)


def _hash_pixels(image: Image.Image, values: NDArray[Any] | None) -> int:
    def parts() -> Iterator[bytes]:
        yield size_prefix(image.height, image.width)
        grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
        step = max(_LARGE // image.width, 1)
        for top in range(0, image.height, step):
            if values is not None:
                yield values[top : top + step].astype("<f4").tobytes()
                continue
            strip = image.crop((0, top, image.width, min(top + step, image.height)))
            alpha = strip.convert("RGBA").getchannel("A") if image.has_transparency_data else None
            opaque = alpha is None or alpha.getextrema() == (255, 255)
            yield strip.convert(("L" if grey else "RGB") if opaque else "RGBA").tobytes()

    return hash_parts(parts())


def _hash_file(image: Image.Image, path: str | Path) -> tuple[int | None, bool]:
    """For lossy formats, whose pixels vary with the decoder: the hash, and whether the file looks whole."""
    if image.format in ("JPEG", "MPO"):
        return hash_jpeg(Path(path).read_bytes(), image.getexif().get(ExifTags.Base.Orientation) or 1)
    if image.format in ("AVIF", "HEIF"):
        return hash_parts([Path(path).read_bytes()]), False
    return None, False


def content_hash(path: str | Path) -> int:
    """The hash that an image shares with its copies. A JPEG is not decoded unless it looks cut short."""
    with _opened(path) as image:
        content, whole = _hash_file(image, path)
    return content if content is not None and whole else read_picture(path, (1, 1, 1))[1]


def decode(path: str | Path, shape: Shape, *, cropped: bool = False, scale: Scale | None = None) -> Pixels:
    """H×W×C bytes: upright, with transparent parts on white. Deep images are put on `scale`."""
    return read_picture(path, shape, cropped=cropped, scale=scale)[0]


def read_picture(
    path: str | Path, shape: Shape, *, cropped: bool = False, scale: Scale | None = None, legacy: bool = False
) -> tuple[Pixels, int]:
    """What `decode` gives, and the image's hash. With `legacy`, the very pixels of release 0.1."""
    if shape[0] not in (1, 3):
        raise UsageError(f"Image files give 1 or 3 channels, but {shape[0]} are needed. Use .npz files.")
    # At twice the final size, shrinking first hardly shows in the result.
    least_side = math.ceil(2 * max(shape[1:]) / (_CENTRE_CROP if cropped else 1))
    with _opened(path) as image:
        content, whole_size = _hash_file(image, path)[0], image.width * image.height
        if not legacy and content is not None:
            image.draft(None, (least_side, least_side))
        # A progressive JPEG's coefficients are all in memory, whatever size it is decoded at.
        with _budget.spending(whole_size if image.info.get("progressive") else image.width * image.height):
            try:
                values = _load(image, path, legacy)
                content = _hash_pixels(image, values) if content is None else content
                picture = image if values is None else _as_bytes(values, image.mode, scale)
                if not legacy and picture.width * picture.height > _LARGE:
                    picture = _reduced(picture, least_side)
                return fitted(picture, shape, cropped=cropped), content
            finally:
                image.close()  # frees its pixels before the budget is given back


def _as_bytes(values: NDArray[Any], mode: str, scale: Scale | None) -> Image.Image:
    if scale is None:  # an image on its own is taken to use its type's range
        if values.dtype.itemsize == 2 or values.max() > 255:
            scale = (0, 65_535)
        else:
            scale = (0, 1 if mode == "F" and values.max() <= 1 else 255)
    pixels = to_bytes(values, scale)
    if mode == "RGBA":
        pixels[..., 3] = values[..., 3] >> 8
    return Image.fromarray(pixels)


def _reduced(image: Image.Image, least_side: int) -> Image.Image:
    if image.mode in ("1", "P", "PA") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    factor = max(min(image.size) // least_side, 1)
    return image.resize((image.width // factor, image.height // factor), Image.Resampling.BOX)


def fitted(image: Image.Image, shape: Shape, *, cropped: bool = False) -> Pixels:
    """An 8-bit image as H×W×C bytes."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if shape[0] == 3 else "L")
    if cropped:
        image = ImageOps.fit(image, (shape[2], shape[1]), Image.Resampling.BILINEAR, (1 - _CENTRE_CROP) / 2)
    return np.asarray(image.resize((shape[2], shape[1]), Image.Resampling.BILINEAR)).reshape(*shape[1:], -1)


def resize_image(image: Pixels, size: tuple[int, int], *, cropped: bool = False) -> Pixels:
    """H×W×C bytes, with any number of channels, resized as `decode` does."""
    channels = (Image.fromarray(image[..., channel]) for channel in range(image.shape[2]))
    return np.concatenate([fitted(channel, (1, *size), cropped=cropped) for channel in channels], axis=2)
