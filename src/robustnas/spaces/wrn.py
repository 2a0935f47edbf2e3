"""Wide residual networks with a depth and a width for each stage, and perhaps a DARTS cell beside it."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from robustnas.core.errors import UsageError
from robustnas.core.settings import Joined
from robustnas.networks.builder import GraphBuilder
from robustnas.networks.graph import Graph
from robustnas.spaces.base import SPACES, Genes, Skeleton, Space
from robustnas.spaces.darts import cell_choices, decode_cell, encode_cell, with_distinct_inputs
from robustnas.spaces.darts_layers import CellBuilder
from robustnas.spaces.genotype import OPERATIONS, SEARCHED_OPERATIONS, Cell, checked_cell
from robustnas.spaces.notation import parse_call, starts_call

_LARGEST = 64
_Sizes = Annotated[tuple[Annotated[int, Field(ge=1, le=_LARGEST)], ...], Joined, Field(min_length=1)]


class WideResNet(NamedTuple):
    depths: list[int]
    widths: list[int]
    cell: Cell | None = None

    def __str__(self) -> str:
        cell = f", cell={list(self.cell.edges)}" if self.cell else ""
        return f"WRN(depths={self.depths}, widths={self.widths}{cell})"


def _parse(text: str) -> WideResNet:
    fields = parse_call(text, "WRN", WideResNet._fields)

    def per_stage(name: str) -> list[int]:
        sizes: Any = fields.get(name)
        if not (
            isinstance(sizes, list) and len(sizes) == 3 and all(s in range(1, _LARGEST + 1) for s in sizes)
        ):
            raise UsageError(
                f"A WRN's {name} must be three numbers from 1 to {_LARGEST}, such as {name}=[4, 4, 4]."
            )
        return sizes

    cell = checked_cell("parallel", fields["cell"]) if "cell" in fields else None
    return WideResNet(per_stage("depths"), per_stage("widths"), cell)


@SPACES.register("wrn")
class WideResNets(Space):
    """Wide residual networks with a depth and a width for each of three stages.

    The space of Huang et al.'s RobustResNet study. `channels` is the base width; `cells` has no effect.
    """

    depths: _Sizes = (2, 3, 4, 5, 7, 9, 11)
    widths: _Sizes = (4, 6, 8, 10, 12, 14, 16, 20)
    cell: bool = False
    """Whether to search a four-node DARTS cell too, which runs in parallel with each stage."""

    def choices(self) -> list[tuple[int, ...]]:
        stages = [tuple(sorted(set(self.depths)))] * 3 + [tuple(sorted(set(self.widths)))] * 3
        return stages + (cell_choices(SEARCHED_OPERATIONS, 4) if self.cell else [])

    def decode(self, genes: Genes) -> str:
        return str(
            WideResNet(list(genes[:3]), list(genes[3:6]), decode_cell(genes[6:]) if genes[6:] else None)
        )

    def encode(self, arch: str) -> Genes:
        depths, widths, cell = _parse(arch)
        return (*depths, *widths, *(encode_cell(cell) if cell else ()))

    def recognises(self, text: str) -> bool:
        return starts_call(text, "WRN")

    def smallest(self) -> Genes:
        pool = OPERATIONS.index("avg_pool_3x3")
        return super().smallest()[:6] + (pool, 0, pool, 1) * (4 * self.cell)

    def repair(self, genes: Genes, rng: np.random.Generator) -> Genes:
        return genes[:6] + with_distinct_inputs(genes[6:], rng)

    def cells(self, arch: str) -> dict[str, list[tuple[str, int, int]]]:
        cell = _parse(arch).cell
        return {"parallel": cell.wiring()} if cell else {}

    def graph(self, arch: str, skeleton: Skeleton) -> Graph:
        depths, widths, cell = _parse(arch)
        base = skeleton.channels or 16
        graph = GraphBuilder(skeleton.image_shape)
        x = graph.conv(0, "stem", base, 3)
        for stage, (depth, factor) in enumerate(zip(depths, widths, strict=True)):
            entry, width, stride, name = x, base * 2**stage * factor, 2 if stage else 1, f"stages.{stage}"
            for block in range(depth):
                x = graph.end_block(_block(graph, x, f"{name}.{block}", width, 1 if block else stride))
            if cell:
                side = CellBuilder(graph).cell(f"{name}.cell", cell, entry, entry, max(2, width // 4), stride)
                x = graph.add([x, graph.relu_conv_norm(side, f"{name}.cell.projection", width)])
        return graph.finish(
            graph.classifier(graph.relu(graph.norm(x, "norm")), "classifier", skeleton.classes)
        )


def _block(graph: GraphBuilder, x: int, name: str, width: int, stride: int) -> int:
    active = graph.relu(graph.norm(x, f"{name}.bn1"))
    branch = graph.relu(graph.norm(graph.conv(active, f"{name}.conv1", width, 3, stride), f"{name}.bn2"))
    branch = graph.conv(branch, f"{name}.conv2", width, 3)
    if stride > 1 or graph.shape(x)[0] != width:
        x = graph.conv(active, f"{name}.shortcut", width, stride=stride)
    return graph.add([branch, x])
