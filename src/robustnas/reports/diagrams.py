"""Draws a cell as a wiring diagram."""

from typing import TYPE_CHECKING

from robustnas.reports.style import BLUE, GREEN, GREY, ORANGE, new_figure, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _colour(operation: str) -> str:
    return (
        BLUE
        if "conv" in operation
        else ORANGE
        if "pool" in operation
        else GREEN
        if "skip" in operation
        else GREY
    )


def cell_diagram(title: str, edges: list[tuple[str, int, int]]) -> "Figure":
    """Each state has a lane. Each edge is a row: an arrow from its source's lane to its target's."""
    inputs, last = min(edge[2] for edge in edges), max(edge[2] for edge in edges)
    figure = new_figure(5.2, 0.9 + 0.36 * len(edges))
    axes = figure.add_subplot(xlim=(-0.6, last + 4.6), ylim=(len(edges) + 0.6, -0.7))
    axes.set_axis_off()
    axes.set_title(plain(title), fontsize=11, loc="left")
    rows = dict(enumerate(edges, start=1))
    born = {
        state: max((row for row, edge in rows.items() if edge[2] == state), default=0)
        for state in range(last + 1)
    }
    for state, row in born.items():
        reads = [each for each, edge in rows.items() if edge[1] == state]
        writes = [each for each, edge in rows.items() if edge[2] == state]
        axes.plot(
            [state, state],
            [min(writes, default=row), max(reads, default=row)],
            color=GREY,
            linewidth=1.2,
            zorder=1,
        )
        name = ("in" if inputs == 1 else f"k−{2 - state}") if state < inputs else str(state - inputs + 1)
        box = {
            "boxstyle": "round,pad=0.3",
            "facecolor": "#1f2933" if state < inputs else "#52606d",
            "linewidth": 0,
        }
        axes.text(state, row, name, color="white", fontsize=8, ha="center", va="center", bbox=box, zorder=3)
    for row, (operation, source, target) in rows.items():
        arrow = {
            "arrowstyle": "-|>",
            "color": _colour(operation),
            "linewidth": 1.6,
            "shrinkA": 0,
            "shrinkB": 7 * (row == born[target]),
        }
        axes.annotate("", (target, row), (source, row), arrowprops=arrow, zorder=2)
        axes.plot(source, row, "o", color=_colour(operation), markersize=4, zorder=2)
        axes.text(last + 0.7, row, plain(operation), color=_colour(operation), fontsize=9, va="center")
    return figure
