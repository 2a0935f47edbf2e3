"""Small versions of images, which are the same at any `--image-size`. Images are compared through these."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


class Thumbnails(NamedTuple):
    grey: NDArray[np.uint8]
    """N×32×32."""
    colour: Floats
    """N×7: the mean colours of the image and of its centre, and its contrast. Rotation changes none."""

    @classmethod
    def of(cls, chunks: Iterable[NDArray[np.uint8]]) -> "Thumbnails":
        """From arrays of N×H×W×C bytes."""
        grey, colour = zip(*map(_shrunk, chunks), strict=True)
        return cls(np.concatenate(grey), np.concatenate(colour))


def _shrunk(pixels: NDArray[np.uint8]) -> Thumbnails:
    _, height, width, channels = pixels.shape
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    if (height, width) != (SIDE, SIDE):
        planes = _resampler(height) @ planes @ _resampler(width).T
    if channels != 3:
        planes = planes.mean(axis=1, keepdims=True).repeat(3, axis=1)
    grey = np.einsum("nchw,c->nhw", planes, _LUMA)
    centre = planes[..., SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4]
    colour = [planes.mean(axis=(2, 3)), centre.mean(axis=(2, 3)), grey.std(axis=(1, 2))[:, None]]
    return Thumbnails(grey.round().astype(np.uint8), np.concatenate(colour, axis=1))


def _filter(weights: NDArray[np.float64]) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), dtype=np.float32)


def _distances(before: int, after: int) -> NDArray[np.float64]:
    return np.abs((np.arange(after)[:, None] + 0.5) * before / after - 0.5 - np.arange(before))


@functools.cache
def _resampler(length: int) -> Floats:
    """Pillow's bilinear filter, from `length` pixels to a thumbnail's side."""
    return _filter(np.clip(1 - _distances(length, SIDE) / max(length / SIDE, 1), 0, None))


@functools.cache
def blur_matrix(sigma: float, side: int = SIDE) -> Floats:
    """`M @ thumbnail @ M.T` is its Gaussian blur, with `side` pixels per side."""
    weights = np.exp(-0.5 * (_distances(SIDE, side) / sigma) ** 2)
    return _filter(np.where(weights > 1e-6, weights, 0))  # subnormal numbers are slow


def unit_rows(rows: Floats, floor: float = 1e-3) -> Floats:
    """Rows much shorter than `floor` stay short, so that blank images correlate with nothing."""
    return np.asarray(rows / (np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + np.float32(floor)))


def components(count: int, first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each of `count` nodes, the least node that the edges from `first` to `second` connect it to."""
    roots = np.arange(count)
    while (apart := roots[first] != roots[second]).any():
        one, other = roots[first[apart]], roots[second[apart]]
        np.minimum.at(roots, np.maximum(one, other), np.minimum(one, other))
        while not np.array_equal(lower := roots[roots], roots):
            roots = lower
    return roots
