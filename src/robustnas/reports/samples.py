"""A sheet of a data set's images, with a row for each class."""

import warnings

import numpy as np

from robustnas.data.dataset import Split, by_class
from robustnas.reports.style import figure_bytes, new_figure, plain

_COLUMNS, _MOST_ROWS = 10, 40
_INCHES_PER_IMAGE = 0.7


def sample_sheet(split: Split, classes: list[str], kind: str) -> bytes:
    """Shows an evenly spaced subset of many classes, and the first channel unless there are three."""
    groups = by_class(split.labels, np.arange(len(split)))
    shown = groups[:: -(-len(groups) // _MOST_ROWS)]
    channels, height, width = split.image_shape
    gap = max(width // 16, 1)
    tiles = np.full((len(shown), height + gap, _COLUMNS, width + gap, 3), 255, dtype=np.uint8)
    for row, members in enumerate(shown):
        for column, image in enumerate(split.subset(members[:_COLUMNS]).pixels()):
            tiles[row, :height, column, :width] = image if channels == 3 else image[..., :1]
    figure = new_figure(2 + _INCHES_PER_IMAGE * _COLUMNS, 0.5 + _INCHES_PER_IMAGE * len(shown))
    axes = figure.subplots()
    axes.imshow(tiles.reshape(len(shown) * (height + gap), -1, 3), interpolation="nearest")
    labels = [int(split.labels[members[0]]) for members in shown]
    middles = np.arange(len(shown)) * (height + gap) + height / 2
    axes.set_yticks(middles, [f"{plain(classes[label], 24)} [{label}]" for label in labels])
    axes.set(xticks=[], frame_on=False, title=f"{len(shown)} of {len(classes)} classes, at {height}×{width}")
    axes.tick_params(length=0)
    with warnings.catch_warnings(action="ignore"):  # a name that the font lacks still has its number
        return figure_bytes(figure, kind)
