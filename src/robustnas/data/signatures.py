"""Fifteen bytes per image, by which a model recognises other versions of the images that it has seen.

A signature holds the signs of a thumbnail's lowest 11×11 cosine frequencies, without the mean.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from robustnas.data.dataset import Indices, Pixels, Split
from robustnas.data.thumbnails import SIDE, Floats, Thumbnails

SIGNATURE_BYTES = 15
_FREQUENCIES = 11
_SAME, _STANDS_OUT, _CROWD = 0.9, 0.15, 10
_VALUES_AT_ONCE = 2**23


def _frequencies(grey: Pixels) -> Floats:
    """Weighted so that each matters about as much in a photo."""
    numbers = np.arange(_FREQUENCIES, dtype=np.float32)[:, None]
    waves = np.cos(numbers * (np.arange(SIDE, dtype=np.float32) + 0.5) * np.float32(np.pi / SIDE))
    centred = grey - grey.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return np.asarray(waves @ centred @ waves.T * np.hypot(numbers, numbers.T)).reshape(len(grey), -1)[:, 1:]


def signatures_of(split: Split) -> Pixels:
    parts = [np.packbits(_frequencies(Thumbnails.of([each]).grey) > 0, axis=1) for each in split.chunks()]
    return np.concatenate([np.empty((0, SIGNATURE_BYTES), dtype=np.uint8), *parts])


def match_signatures(split: Split, signatures: Pixels) -> tuple[Indices, NDArray[np.bool_]]:
    """For each image, the nearest signature, and whether the image is a copy, perhaps mirrored or turned.

    A sign counts by the size of the image's own frequency, since noise changes only the small ones.
    """
    signs = np.unpackbits(signatures, axis=1).astype(np.float32) * 2 - 1
    nearest, is_copy = [], []
    step = max(_VALUES_AT_ONCE // len(signs), 1)
    for chunk in split.chunks():
        for start in range(0, len(chunk), step):
            grey = Thumbnails.of([chunk[start : start + step]]).grey
            scores = np.full((len(grey), len(signs)), -1, dtype=np.float32)
            for side in (grey, grey[:, :, ::-1]):
                for turn in range(4):
                    values = _frequencies(np.rot90(side, turn, axes=(1, 2)))
                    values /= np.abs(values).sum(axis=1, keepdims=True) + 100
                    np.maximum(scores, values @ signs.T, out=scores)
            best, places = (each.numpy() for each in torch.from_numpy(scores).topk(min(_CROWD, len(signs))))
            usual = best[:, -1] if len(signs) >= _CROWD else 0
            nearest.append(places[:, 0])
            is_copy.append((best[:, 0] > _SAME) & (1 - best[:, 0] < _STANDS_OUT * (1 - usual)))
    return np.concatenate(nearest), np.concatenate(is_copy)
