"""A picture grid of clean and attacked images."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from robustnas.reports.style import GREEN, RED, figure_bytes, new_figure, plain


def example_grid(
    rows: Mapping[str, NDArray[np.float32]],
    predictions: Mapping[str, list[int]],
    labels: list[int],
    classes: list[str],
) -> bytes:
    """A PNG with a row of N×C×H×W images for each attack. A wrong prediction is red, and marked ×."""
    figure = new_figure(0.4 + 1.1 * len(labels), 1.3 * len(rows))
    grid = figure.subplots(len(rows), len(labels), squeeze=False)
    for (name, images), line in zip(rows.items(), grid, strict=True):
        line[0].set_ylabel(plain(name, 22), fontsize=7)
        for axes, image, predicted, label in zip(line, images, predictions[name], labels, strict=True):
            axes.imshow(
                image.transpose(1, 2, 0) if len(image) == 3 else image[0], cmap="gray", vmin=0, vmax=1
            )
            title = plain(classes[predicted] if predicted < len(classes) else predicted, 14)
            axes.set_title(
                title if predicted == label else f"× {title}",
                fontsize=8,
                color=GREEN if predicted == label else RED,
            )
            axes.set(xticks=[], yticks=[])
    return figure_bytes(figure, "png")
