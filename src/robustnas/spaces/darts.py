"""The DARTS space: a normal cell and a reduction cell."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from robustnas.core import limits
from robustnas.core.errors import UsageError, unknown
from robustnas.core.settings import Joined
from robustnas.networks.graph import Graph
from robustnas.spaces.base import SPACES, Genes, Skeleton, Space, set_skips
from robustnas.spaces.darts_layers import darts_graph
from robustnas.spaces.genotype import (
    NOISY,
    OPERATIONS,
    PLAIN_OPERATIONS,
    SEARCHED_OPERATIONS,
    Cell,
    Genotype,
    parse_genotype,
)
from robustnas.spaces.notation import starts_call

SKIP = OPERATIONS.index("skip_connect")
_CHEAPEST_FIRST = [
    "avg_pool_3x3",
    "max_pool_3x3",
    "skip_connect",
    "dil_conv_3x3",
    "dil_conv_5x5",
    "sep_conv_3x3",
    "sep_conv_5x5",
    "sep_conv_7x7",
    "conv_7x1_1x7",
    "none",
]


def cell_choices(operations: Sequence[str], nodes: int) -> list[tuple[int, ...]]:
    """Two genes an edge: its operation, then its input."""
    numbers = tuple(OPERATIONS.index(name) for name in operations)
    return [values for edge in range(2 * nodes) for values in (numbers, tuple(range(2 + edge // 2)))]


def decode_cell(genes: Genes) -> Cell:
    return Cell.of(
        [(OPERATIONS[number], source) for number, source in zip(genes[::2], genes[1::2], strict=True)]
    )


def encode_cell(cell: Cell) -> Genes:
    return tuple(gene for operation, source in cell.edges for gene in (OPERATIONS.index(operation), source))


def with_distinct_inputs(genes: Genes, rng: np.random.Generator) -> Genes:
    """One cell's genes, with a new second input wherever a node reads one state twice."""
    repaired = list(genes)
    for node, first in enumerate(range(1, len(genes), 4)):
        if genes[first] == genes[first + 2]:
            repaired[first + 2] = int(
                rng.choice([state for state in range(node + 2) if state != genes[first]])
            )
    return tuple(repaired)


@SPACES.register("darts")
class Darts(Space):
    """DARTS networks: a normal cell and a reduction cell, stacked.

    With four nodes, the genes are the 32 integers of ES-CRNA-ME's Section 3.1.
    """

    has_skips: ClassVar[bool] = True
    default_proxy: ClassVar[str] = "log-params"

    nodes: Annotated[int, Field(ge=1, le=limits.NODES)] = 4
    ops: Annotated[tuple[str, ...], Joined, Field(min_length=1)] = SEARCHED_OPERATIONS
    noisy: Annotated[tuple[str, ...], Joined] = ()
    """Operations that add standard normal noise to their output, as in the ZCP paper's B.7."""
    shared_inputs: bool = False
    """Whether both edges of a node may read the same state, as in ES-CRNA-ME."""

    @model_validator(mode="after")
    def _known_operations(self) -> Self:
        for name in self.ops:
            if name not in PLAIN_OPERATIONS:
                raise unknown("operation", name, PLAIN_OPERATIONS)
        for name in self.noisy:
            if name not in self.ops or name == "none":
                raise unknown("noisy operation", name, [name for name in self.ops if name != "none"])
        return self

    def choices(self) -> list[tuple[int, ...]]:
        return 2 * cell_choices([self._searched(name) for name in dict.fromkeys(self.ops)], self.nodes)

    def decode(self, genes: Genes) -> str:
        half = len(genes) // 2
        return str(Genotype(decode_cell(genes[:half]), decode_cell(genes[half:])))

    def encode(self, arch: str) -> Genes:
        genotype = parse_genotype(arch)
        return encode_cell(genotype.normal) + encode_cell(genotype.reduce)

    def recognises(self, text: str) -> bool:
        return starts_call(text, "Genotype")

    def tidy(self, text: str) -> str:
        return str(parse_genotype(text))

    def key(self, arch: str) -> str:
        """The order of a node's two edges does not matter."""
        return str(
            [
                (
                    sorted((target, source, operation) for operation, source, target in cell.wiring()),
                    cell.concat,
                )
                for cell in parse_genotype(arch)
            ]
        )

    def graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return darts_graph(parse_genotype(arch), skeleton)

    def shared_graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return darts_graph(parse_genotype(arch), skeleton, shared=True)

    def covering_archs(self) -> list[str]:
        return [
            self.decode(
                2 * tuple(g for edge in range(2 * self.nodes) for g in (number, min(source, 1 + edge // 2)))
            )
            for number in self.choices()[0]
            for source in range(self.nodes + 1)
        ]

    def smallest(self) -> Genes:
        return (self._by_cost()[0], 0, self._by_cost()[0], 1) * (2 * self.nodes)

    def repair(self, genes: Genes, rng: np.random.Generator) -> Genes:
        if self.shared_inputs:
            return genes
        half = len(genes) // 2
        return with_distinct_inputs(genes[:half], rng) + with_distinct_inputs(genes[half:], rng)

    def with_skips(self, genes: Genes, count: int, rng: np.random.Generator, *, cheap: bool = False) -> Genes:
        if count and SKIP not in self._by_cost():
            raise UsageError("This space's operations have no skip_connect. Add it, or leave out --skips.")
        others = [number for number in self._by_cost() if number != SKIP]
        return set_skips(
            genes, range(0, len(genes) // 2, 2), SKIP, others[:1] if cheap else others, count, rng
        )

    def cells(self, arch: str) -> dict[str, list[tuple[str, int, int]]]:
        genotype = parse_genotype(arch)
        return {"normal": genotype.normal.wiring(), "reduce": genotype.reduce.wiring()}

    def _searched(self, operation: str) -> str:
        return NOISY + operation if operation in self.noisy else operation

    def _by_cost(self) -> list[int]:
        return [OPERATIONS.index(self._searched(name)) for name in _CHEAPEST_FIRST if name in self.ops]
