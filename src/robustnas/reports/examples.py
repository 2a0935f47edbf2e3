"""An image grid of clean and attacked images."""

import textwrap
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from robustnas.reports.attack_names import CORRUPTION
from robustnas.reports.style import GREEN, RED, figure_bytes, new_figure, plain
from robustnas.reports.table import printable

_SIDE, _PITCH, _CAPTION, _LEFT, _TOP = 1.0, 1.1, 0.27, 0.4, 0.4


def _class_name(classes: list[str], label: int) -> str:
    """The class's number replaces a name that the font cannot draw."""
    from matplotlib import font_manager

    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if label < len(classes) and all(font.get_char_index(ord(c)) for c in printable(classes[label])):
        return plain(classes[label], 14)
    return f"class {label}"


def example_grid(
    rows: Mapping[str, NDArray[np.float32]],
    predictions: Mapping[str, list[int]],
    labels: list[int],
    classes: list[str],
) -> bytes:
    """A PNG with a row of N×C×H×W images for each attack.

    A column is headed by its true class. Under each image is the prediction: red, and marked ×, if wrong.
    """
    # In inches, on one pair of axes: laying out a pair for each image took most of a second per row.
    height, width = next(iter(rows.values())).shape[2:]
    across, down = _SIDE * width / max(height, width), _SIDE * height / max(height, width)
    size = _LEFT + _PITCH * len(labels), _TOP + (down + _CAPTION) * len(rows)
    figure = new_figure(*size)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    middles = _LEFT + _PITCH * (np.arange(len(labels)) + 0.5)
    for x, label in zip(middles, labels, strict=True):
        title = f"True:\n{_class_name(classes, label)}"
        axes.text(x, _TOP - 0.05, title, ha="center", va="bottom", fontsize=8, fontweight="bold")
    for number, (name, images) in enumerate(rows.items()):
        top = _TOP + (down + _CAPTION) * number
        heading = textwrap.fill(plain(name.removeprefix(CORRUPTION), 36).replace(":", " "), 18)
        axes.text(_LEFT / 2, top + down / 2, heading, ha="center", va="center", rotation=90, fontsize=7)
        for x, image, predicted, label in zip(middles, images, predictions[name], labels, strict=True):
            pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
            extent = x - across / 2, x + across / 2, top + down, top
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=extent)
            mark, colour = ("", GREEN) if predicted == label else ("× ", RED)
            caption = mark + _class_name(classes, predicted)
            axes.text(x, top + down + 0.05, caption, ha="center", va="top", fontsize=8, color=colour)
    axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
    return figure_bytes(figure, "png")
