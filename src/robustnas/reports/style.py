"""Figures made without pyplot, so that no window opens and no global setting changes."""

import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#9aa3ad"


def plain(text: object, length: int = 40) -> str:
    """A user's text, shortened, and kept from being read as mathematics."""
    shown = str(text)
    return (shown if len(shown) <= length else shown[: length - 1] + "…").replace("$", r"\$")


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    return Figure(figsize=(width, height), layout="constrained")


def new_axes(x: str = "", y: str = "", height: float = 3.2) -> tuple["Figure", "Axes"]:
    figure = new_figure(5.2, height)
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(color="#e8ebee")
    return figure, axes


def figure_bytes(figure: "Figure", kind: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # a class name may need glyphs that the font lacks
        figure.savefig(content, format=kind, dpi=130)
    return content.getvalue()
