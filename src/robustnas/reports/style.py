"""Figures made without pyplot, so that no window opens and no global setting changes."""

import io
import warnings
from typing import TYPE_CHECKING

from robustnas.reports.table import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#9aa3ad"
_SERIES = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#52606d", "#b8a800")
"""Okabe and Ito's colours, which colour-blind readers can tell apart."""


def series_colour(number: int) -> str:
    return _SERIES[number % len(_SERIES)]


def plain(text: object, length: int = 40) -> str:
    """A user's text, shortened, and kept from being read as mathematics."""
    shown = printable(text)
    return (shown if len(shown) <= length else shown[: length - 1] + "…").replace("$", r"\$")


def new_figure(width: float, height: float) -> "Figure":
    from robustnas.reports.figure import ShownFigure  # slow to import, and most commands draw nothing

    return ShownFigure(figsize=(width, height), layout="constrained")


def new_axes(x: str = "", y: str = "", height: float = 3.2) -> tuple["Figure", "Axes"]:
    figure = new_figure(5.2, height)
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(color="#e8ebee")
    return figure, axes


def legend_above(figure: "Figure", columns: int = 3) -> None:
    """Outside the axes, where it hides no data."""
    figure.legend(fontsize=8, ncols=columns, loc="outside upper right", frameon=False)


def figure_bytes(figure: "Figure", kind: str, *, for_browser: bool = False) -> bytes:
    """An SVG `for_browser` keeps its text as text, so that names in any script find a font."""
    import matplotlib

    content = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none" if for_browser else "path"}),
        warnings.catch_warnings(action="ignore"),  # a class name may need glyphs that the font lacks
    ):
        figure.savefig(content, format=kind, dpi=130)
    return content.getvalue()
