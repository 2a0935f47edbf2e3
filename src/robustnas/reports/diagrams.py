"""Draws an architecture: its cells as wiring diagrams, or else its stages."""

import itertools
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from robustnas.core.errors import UsageError
from robustnas.networks.graph import Graph, Shape
from robustnas.reports.section import Drawing, Json, Section
from robustnas.reports.style import BLUE, GREEN, GREY, ORANGE, new_figure, plain
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import graph_of, space_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def architecture_sections(result: Json) -> list[Section]:
    """Of a trained network, or of the best that a search found."""
    if not (arch := result.get("arch") or result.get("best", {}).get("arch")):
        return []
    try:
        figures = diagrams_of(arch, Skeleton(**result.get("skeleton") or {}))
    except UsageError:  # someone else's model, or a plug-in's that is not loaded now
        figures = {}
    has_cells = any(name.startswith("cell-") for name in figures)
    captions = ["Each numbered node sums the arrows that reach it."] if has_cells else []
    return [Section("Architecture", figures=figures, captions=captions, lines=[arch])]


def diagrams_of(arch: str, skeleton: Skeleton) -> dict[str, Drawing]:
    """What draws `arch`, by the figure's name."""
    space = space_of(arch)
    cells = space.cells(arch) if space else {}
    drawn = {
        f"cell-{kind}": partial(cell_diagram, f"The {kind} cell", edges) for kind, edges in cells.items()
    }
    return {**drawn} or {"stages": partial(stage_diagram, graph_of(arch, skeleton))}


class Stage(NamedTuple):
    title: str
    shape: Shape
    params: int
    macs: int


def stages_of(graph: Graph) -> list[Stage]:
    """The stem, each run of blocks that give one shape, and the head. Between them they hold every layer."""
    layers = graph.layers
    first = next((index for index, layer in enumerate(layers) if layer.name), 0)
    ends = [("Stem", first)] if graph.blocks and first < graph.blocks[0] else []
    for _, run in itertools.groupby(graph.blocks, key=lambda index: layers[index].shape):
        blocks = list(run)
        ends.append((f"{len(blocks)} block{'s' if len(blocks) > 1 else ''}", blocks[-1]))
    ends.append(("Head" if ends else "Network", len(layers) - 1))
    stages, start = [Stage("Image", layers[0].shape, 0, 0)], 1
    for title, end in ends:
        own, start = layers[start : end + 1], end + 1
        stages.append(Stage(title, layers[end].shape, sum(x.params for x in own), sum(x.macs for x in own)))
    return stages


def stage_diagram(graph: Graph) -> "Figure":
    """One row per stage, from the image down. A box's width follows its channels, and its height its rows."""
    stages = stages_of(graph)
    figure = new_figure(5.2, 0.8 + 0.5 * len(stages))
    axes = figure.add_subplot(xlim=(0, 10), ylim=(len(stages) - 0.5, -1))
    axes.set_axis_off()
    axes.set_title("The stages", fontsize=11, loc="left")
    most_channels, most_rows = (max(stage.shape[axis] for stage in stages) for axis in (0, 1))
    axes.plot([2.9, 2.9], [0, len(stages) - 1], color=GREY, linewidth=1.2, zorder=1)
    for x, heading in ((6.6, "Output"), (8.4, "Parameters"), (10, "MACs")):
        axes.text(x, -0.7, heading, fontsize=8, color="#52606d", ha="right", va="center")
    for row, (title, shape, params, macs) in enumerate(stages):
        width, height = 2.2 * (shape[0] / most_channels) ** 0.5, 0.85 * (shape[1] / most_rows) ** 0.5
        colour = BLUE if "block" in title else ORANGE if row else GREY
        axes.barh(row, width, height, left=2.9 - width / 2, color=colour, zorder=2)
        axes.text(0, row, title, fontsize=9, va="center")
        texts = ["×".join(map(str, shape)), _rounded(params), _rounded(macs)]
        for x, text in zip((6.6, 8.4, 10), texts, strict=True):
            axes.text(x, row, text, fontsize=9, ha="right", va="center")
    return figure


def _rounded(count: int) -> str:
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return str(count or "")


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
