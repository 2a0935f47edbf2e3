"""An image grid of clean and attacked images."""

import textwrap
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from robustnas.reports.attack_names import CORRUPTION
from robustnas.reports.style import GREEN, RED, figure_bytes, new_figure, plain
from robustnas.reports.table import printable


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
    figure = new_figure(0.5 + 1.1 * len(labels), 0.35 + 1.3 * len(rows))
    grid = figure.subplots(len(rows), len(labels), squeeze=False)
    for axes, label in zip(grid[0], labels, strict=True):
        axes.set_title(f"True:\n{_class_name(classes, label)}", fontsize=8, fontweight="bold")
    for (name, images), line in zip(rows.items(), grid, strict=True):
        line[0].set_ylabel(
            textwrap.fill(plain(name.removeprefix(CORRUPTION), 36).replace(":", " "), 18), fontsize=7
        )
        for axes, image, predicted, label in zip(line, images, predictions[name], labels, strict=True):
            axes.imshow(
                image.transpose(1, 2, 0) if len(image) == 3 else image[0], cmap="gray", vmin=0, vmax=1
            )
            if predicted == label:
                axes.set_xlabel(_class_name(classes, predicted), fontsize=8, color=GREEN)
            else:
                axes.set_xlabel(f"× {_class_name(classes, predicted)}", fontsize=8, color=RED)
            axes.set(xticks=[], yticks=[])
    return figure_bytes(figure, "png")
