"""The NAS-Bench-201 space (Dong and Yang, 2020): one cell of six edges."""

import re
from typing import ClassVar

import numpy as np

from robustnas.core.errors import UsageError, excerpt, unknown
from robustnas.networks.builder import GraphBuilder
from robustnas.networks.graph import Graph
from robustnas.spaces.base import SPACES, Genes, Skeleton, Space, set_skips

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
_TEMPLATE = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
_PATTERN = re.compile(re.escape(_TEMPLATE).replace(r"\{\}", r"(\w+)"))
_NONE, _SKIP, _POOL = 0, 1, 4


@SPACES.register("nb201")
class NB201(Space):
    """NAS-Bench-201's 15,625 networks, each made from one cell of six edges.

    `cells` counts the cells of each of the three stages.
    """

    has_skips: ClassVar[bool] = True
    default_proxy: ClassVar[str] = "path-capacity"

    def choices(self) -> list[tuple[int, ...]]:
        return [tuple(range(len(OPERATIONS)))] * len(EDGES)

    def decode(self, genes: Genes) -> str:
        return _TEMPLATE.format(*(OPERATIONS[gene] for gene in genes))

    def encode(self, arch: str) -> Genes:
        match = _PATTERN.fullmatch("".join(arch.split()))
        if match is None:
            raise UsageError(
                f"Cannot read the NAS-Bench-201 cell {excerpt(arch)}. "
                f"Write it as {_TEMPLATE.format(*'abcdef')}."
            )
        for name in match.groups():
            if name not in OPERATIONS:
                raise unknown("operation", name, OPERATIONS)
        return tuple(OPERATIONS.index(name) for name in match.groups())

    def recognises(self, text: str) -> bool:
        return text.lstrip().startswith("|")

    def key(self, arch: str) -> str:
        """The benchmark's isomorphism class. As there, sums of zeros are not simplified."""
        signatures = ["0"]
        edges = self.cells(arch)["normal"]
        for node in (1, 2, 3):
            terms = [
                _term(operation, signatures[source]) for operation, source, target in edges if target == node
            ]
            signatures.append("+".join(sorted(terms)))
        return signatures[-1]

    def smallest(self) -> Genes:
        return (_POOL,) * len(EDGES)

    def with_skips(self, genes: Genes, count: int, rng: np.random.Generator, *, cheap: bool = False) -> Genes:
        others = [_POOL] if cheap else [gene for gene in range(len(OPERATIONS)) if gene != _SKIP]
        return set_skips(genes, range(len(EDGES)), _SKIP, others, count, rng)

    def cells(self, arch: str) -> dict[str, list[tuple[str, int, int]]]:
        return {
            "normal": [(OPERATIONS[gene], *edge) for gene, edge in zip(self.encode(arch), EDGES, strict=True)]
        }

    def graph(self, arch: str, skeleton: Skeleton) -> Graph:
        edges, width = self.cells(arch)["normal"], skeleton.channels or 16
        graph = GraphBuilder(skeleton.image_shape)
        x = graph.norm(graph.conv(0, "stem.0", width, 3), "stem.1")
        for stage in range(3):
            if stage:
                x = graph.end_block(_residual_block(graph, x, f"cells.{len(graph.blocks)}"))
            for _ in range(skeleton.cells or 5):
                x = graph.end_block(_cell(graph, x, f"cells.{len(graph.blocks)}", edges))
        return graph.finish(
            graph.classifier(graph.relu(graph.norm(x, "lastact.0")), "classifier", skeleton.classes)
        )

    def shared_graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return self.graph(arch, skeleton)


def _term(operation: str, source: str) -> str:
    if operation == OPERATIONS[_NONE] or source == "#":
        return "#"
    return source if operation == OPERATIONS[_SKIP] else f"({source})@{operation}"


def _cell(graph: GraphBuilder, x: int, name: str, edges: list[tuple[str, int, int]]) -> int:
    states = [x]
    for node in (1, 2, 3):
        terms = [
            _operation(graph, operation, states[source], f"{name}.edges.{source}_{target}.{operation}")
            for operation, source, target in edges
            if target == node
        ]
        states.append(graph.add(terms))
    return states[-1]


def _operation(graph: GraphBuilder, operation: str, x: int, name: str) -> int:
    if operation == "none":
        return graph.zero(x)
    if operation == "skip_connect":
        return x
    if operation == "avg_pool_3x3":
        return graph.pool(x, "avg_pool", 3)
    return graph.relu_conv_norm(x, name, graph.shape(x)[0], kernel=int(operation[-1]))


def _residual_block(graph: GraphBuilder, x: int, name: str) -> int:
    width = 2 * graph.shape(x)[0]
    branch = graph.relu_conv_norm(x, f"{name}.conv_a", width, 3, stride=2)
    branch = graph.relu_conv_norm(branch, f"{name}.conv_b", width, 3)
    return graph.add([branch, graph.conv(graph.pool(x, "avg_pool", 2, 2), f"{name}.downsample.1", width)])
