"""Instructions over symbolic buffers, and their assembly into the arrays that C reads."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustnas.networks.native import abi
from robustnas.networks.native.abi import MARGIN, Geometry, Op, Space

Rows = NDArray[np.void]
_INSTRUCTION: np.dtype[Any] = np.dtype(abi.Instruction)
_OPERANDS = [name for name, kind in abi.Instruction._fields_ if kind is abi.Operand]
_MERGES = frozenset({Op.MERGE_MOMENTS, Op.MERGE_SLOPES})
_DENSE = frozenset({Op.CONV, Op.CONV_BACK, Op.CONV_WEIGHTS})
_WINOGRAD = frozenset({Op.WINOGRAD, Op.WINOGRAD_BACK, Op.WINOGRAD_WEIGHTS})
_ELEMENTWISE = frozenset(
    {Op.ADD, Op.DROP_PATH, Op.RELU, Op.RELU_BACK, Op.ACTIVATE, Op.ACTIVATE_BACK, Op.SLOPES, Op.NORM_BACK}
)
_LARGEST_GROUP = 16
_TILES_A_GROUP = 16
_GROUP_FLOATS = 200_000  # a layer's tensors for a whole group should stay in the second-level cache


@dataclass(slots=True, eq=False)
class Buffer:
    """So many vectors. Those of an image's tensors get their place when the program is assembled."""

    size: int
    space: int = Space.ABSENT
    offset: int = 0
    last_use: int = 0


ABSENT = Buffer(0)


@dataclass(slots=True, eq=False)
class Instruction:
    """The comment above each kernel says what it makes of these."""

    op: Op
    geometry: Geometry
    src: Buffer = ABSENT
    dst: Buffer = ABSENT
    addend: Buffer = ABSENT
    saved: Buffer = ABSENT
    tape: Buffer = ABSENT
    weights: Buffer = ABSENT
    gradients: Buffer = ABSENT
    function: int = 0
    has_bias: bool = False
    in_first: int = 0
    out_first: int = 0
    channels: int = 0
    tap: int = 0
    slot: int = 0
    group: int = 1


class _Allocator:
    """Reuses the buffer freed last, because it is the likeliest to be in cache."""

    def __init__(self) -> None:
        self.size = 2 * MARGIN
        self.free: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, size: int) -> int:
        if self.free[size]:
            return self.free[size].pop()
        self.size += size
        return self.size - size - MARGIN


def stretches(code: Sequence[Instruction]) -> list[list[Instruction]]:
    """The merges, and the runs between them, through which each group of images goes on its own."""
    return [list(run) for _, run in itertools.groupby(code, lambda instruction: instruction.op in _MERGES)]


def place_buffers(runs: Sequence[Sequence[Instruction]]) -> tuple[int, int]:
    """Give each buffer its place. Returns the sizes of an image's local memory and of its kept memory."""
    code = list(itertools.chain.from_iterable(runs))
    for position, i in enumerate(code):
        for buffer in (i.src, i.dst, i.addend, i.saved, i.tape):
            if buffer is not ABSENT:
                buffer.last_use = position
    allocators: dict[int, _Allocator] = {Space.LOCAL: _Allocator(), Space.KEPT: _Allocator()}
    start = 0
    for run in runs:
        end = start + len(run)
        for position, i in enumerate(run, start):
            overwritten = None
            for buffer in (i.dst, i.tape):
                if buffer is ABSENT or buffer.space != Space.ABSENT:
                    continue
                buffer.space = Space.LOCAL if buffer.last_use < end else Space.KEPT
                if buffer is i.dst and (overwritten := _overwritable(i, position)):
                    buffer.offset = overwritten.offset
                else:
                    buffer.offset = allocators[buffer.space].take(buffer.size)
            for buffer in dict.fromkeys((i.src, i.addend, i.saved, i.tape, i.dst)):
                if buffer.last_use == position and buffer is not ABSENT and buffer is not overwritten:
                    allocators[buffer.space].free[buffer.size].append(buffer.offset)
        start = end
    return allocators[Space.LOCAL].size, allocators[Space.KEPT].size


def _overwritable(i: Instruction, position: int) -> Buffer | None:
    """An input that nothing reads later, and whose values are each read before their place is written."""
    if i.op in _ELEMENTWISE:
        candidates: tuple[Buffer, ...] = (i.addend, i.src)
    else:
        candidates = () if i.addend is i.src or i.addend is i.saved else (i.addend,)
    for buffer in candidates:
        if buffer.last_use == position and buffer.space == i.dst.space:
            return buffer
    return None


def choose_group(run: Sequence[Instruction], low_precision: bool) -> int:
    """As many images as make rereading a layer's weights cheap beside reading its tensors."""
    dense = {i.geometry for i in run if i.op in _DENSE or i.op in _WINOGRAD}
    weights = [g.in_channels * g.out_channels * g.taps for g in dense]
    tensors = [
        g.in_channels * g.in_height * g.in_width + g.out_channels * g.out_height * g.out_width for g in dense
    ]
    wanted = max(map(operator.floordiv, weights, tensors), default=1)
    wanted = max([wanted, *(_TILES_A_GROUP // i.geometry.tiles for i in run if i.op in _WINOGRAD)])
    # Weights that outgrow the cache by far cost more to reread than the tensors do.
    room = max(_GROUP_FLOATS, max(weights, default=0) // 4)
    allowed = min(_LARGEST_GROUP, room // max(tensors, default=1))
    in_pairs = low_precision and any(i.op == Op.CONV_WEIGHTS for i in run)
    group = max(min(wanted, allowed), 2 if in_pairs else 1)
    return 1 << (group.bit_length() - 1)  # a power of two, which divides the usual batches


def assemble(code: Sequence[Instruction]) -> Rows:
    rows = np.zeros(len(code), _INSTRUCTION)
    for name in _INSTRUCTION.names or ():
        column = [getattr(instruction, name) for instruction in code]
        if name in _OPERANDS:
            fill_operands(rows[name], column)
        else:
            rows[name] = column
    return rows


def fill_operands(column: Rows, buffers: Sequence[Buffer]) -> None:
    column["space"] = [buffer.space for buffer in buffers]
    column["offset"] = [buffer.offset for buffer in buffers]
    column["size"] = [buffer.size for buffer in buffers]
