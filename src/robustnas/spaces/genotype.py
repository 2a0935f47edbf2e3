"""DARTS cells and their `Genotype(...)` text."""

import functools
from typing import Any, NamedTuple

from robustnas.core import limits
from robustnas.core.errors import UsageError, excerpt, unknown
from robustnas.spaces.notation import parse_call

# The first eight are in the DARTS order, which the 32-integer encoding uses.
PLAIN_OPERATIONS = (
    "none",
    "max_pool_3x3",
    "avg_pool_3x3",
    "skip_connect",
    "sep_conv_3x3",
    "sep_conv_5x5",
    "dil_conv_3x3",
    "dil_conv_5x5",
    "sep_conv_7x7",
    "conv_7x1_1x7",
)
NOISY = "noisy_"
OPERATIONS = PLAIN_OPERATIONS + tuple(NOISY + name for name in PLAIN_OPERATIONS[1:])
SEARCHED_OPERATIONS = PLAIN_OPERATIONS[1:8]


class Cell(NamedTuple):
    """Edges 2k and 2k+1 are summed into state k+2. States 0 and 1 are the cell's inputs."""

    edges: tuple[tuple[str, int], ...]
    concat: tuple[int, ...]

    @classmethod
    def of(cls, edges: list[tuple[str, int]]) -> "Cell":
        return cls(tuple(edges), tuple(range(2, 2 + len(edges) // 2)))

    def wiring(self) -> list[tuple[str, int, int]]:
        return [(operation, source, 2 + index // 2) for index, (operation, source) in enumerate(self.edges)]


class Genotype(NamedTuple):
    normal: Cell
    reduce: Cell

    def __str__(self) -> str:
        return (
            f"Genotype(normal={list(self.normal.edges)}, normal_concat={list(self.normal.concat)}, "
            f"reduce={list(self.reduce.edges)}, reduce_concat={list(self.reduce.concat)})"
        )


def _is_node(item: Any) -> bool:
    return isinstance(item, list) and [type(edge) for edge in item] == [list, list]


def checked_cell(name: str, edges: Any, concat: Any = None) -> Cell:
    """Validate one cell's fields. Without `concat`, every node is concatenated."""
    if isinstance(edges, list) and all(map(_is_node, edges)):  # some tools print one list per node
        edges = [edge for node in edges for edge in node]
    if not isinstance(edges, list) or not edges or len(edges) % 2 or len(edges) > 2 * limits.NODES:
        raise UsageError(f"The {name} cell must list two edges per node, for 1 to {limits.NODES} nodes.")
    for index, edge in enumerate(edges):
        if not (isinstance(edge, list) and [type(part) for part in edge] == [str, int]):
            raise UsageError(
                f"Write edge {index} of the {name} cell as ('operation', input), not {excerpt(edge)}."
            )
        if edge[0] not in OPERATIONS:
            raise unknown("operation", edge[0], PLAIN_OPERATIONS)
        if not 0 <= edge[1] < 2 + index // 2:
            raise UsageError(
                f"Edge {index} of the {name} cell reads a state that does not exist yet. "
                f"Its input must be between 0 and {1 + index // 2}."
            )
    cell = Cell.of([(operation, source) for operation, source in edges])
    if concat is None:
        return cell
    # A reduction cell's inputs are larger than its nodes, so they cannot be concatenated.
    states = range(2 if name == "reduce" else 0, 2 + len(edges) // 2)
    valid = (
        isinstance(concat, list)
        and concat
        and all(type(state) is int and state in states for state in concat)
    )
    if not valid or len(concat) > 2 + limits.NODES:
        raise UsageError(
            f"{name}_concat must list up to {2 + limits.NODES} states between {states[0]} and {states[-1]}."
        )
    return cell._replace(concat=tuple(concat))


@functools.lru_cache(maxsize=1024)
def parse_genotype(text: str) -> Genotype:
    fields = parse_call(text, "Genotype", ("normal", "normal_concat", "reduce", "reduce_concat"))
    return Genotype(
        *(checked_cell(name, fields.get(name), fields.get(f"{name}_concat")) for name in Genotype._fields)
    )
