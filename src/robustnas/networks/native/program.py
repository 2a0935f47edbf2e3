"""Compiles a graph into the forward and backward instructions that kernels.c runs."""

import enum
import functools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustnas.networks.folded import foldable_norms
from robustnas.networks.graph import WEIGHTED, Graph, Layer, Pair, Shape

_CHUNK = 96
_MARGIN = 2
Op = enum.IntEnum(
    "Op",
    "READ WRITE ZERO COPY SAVE RELU RELU_BACK CONV CONV_BACK DEPTHWISE DEPTHWISE_BACK "
    "AVERAGE AVERAGE_BACK MAXIMUM MAXIMUM_BACK PROBE "
    "MOMENTS MERGE_MOMENTS NORMALISE SLOPES MERGE_SLOPES NORMALISE_BACK CONV_WEIGHTS DEPTHWISE_WEIGHTS",
    start=0,
)


class Probe(NamedTuple):
    """The gradient of one weight. An `in_channel` of -1 stands for a bias."""

    layer: str
    out_channel: int
    in_channel: int
    tap: int


class PackedLayer(NamedTuple):
    """Where a layer's weights go, and the modules that they come from. Either name may be empty."""

    geometry: tuple[int, int, int, int, int]
    conv: str
    norm: str


def planes_of(channels: int) -> int:
    return (channels + 7) // 8


def _plane(pixels: int) -> int:
    return (pixels + 11) // 4 * 4 + 2


def _vectors(shape: Shape) -> int:
    return planes_of(shape[0]) * _plane(shape[1] * shape[2])


def _windows(sides: Pair, out_sides: Pair, layer: Layer) -> NDArray[np.int32]:
    """For each tap, the input pixel of every output pixel or -1; then each window's pixel count."""
    rows, columns = (
        np.arange(layer.kernel[axis])[:, None] * layer.dilation
        + np.arange(out_sides[axis]) * layer.stride[axis]
        - layer.padding[axis]
        for axis in (0, 1)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < sides[0]) & (columns >= 0) & (columns < sides[1])
    table = np.where(inside, rows * sides[1] + columns, -1).reshape(-1, out_sides[0] * out_sides[1])
    return np.concatenate([table.ravel(), (table >= 0).sum(axis=0)]).astype(np.int32)


class _Arena:
    """Hands out buffers, reusing the one freed last because it is the likeliest to be in cache."""

    def __init__(self) -> None:
        self.size = _MARGIN
        self.owners: Counter[int] = Counter()
        self._lengths: dict[int, int] = {}
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, shape: Shape) -> int:
        length = _vectors(shape)
        if self._free[length]:
            return self.share(self._free[length].pop())
        start, self.size = self.size, self.size + length
        self._lengths[start] = length
        return self.share(start)

    def share(self, start: int) -> int:
        self.owners[start] += 1
        return start

    def release(self, start: int) -> None:
        self.owners[start] -= 1
        if not self.owners[start]:
            self._free[self._lengths[start]].append(start)


class Program:
    """Instructions for one graph, with the sizes of the memory that they need, in vectors or tape bytes."""

    def __init__(self, graph: Graph, probes: tuple[Probe, ...], *, fold: bool = True) -> None:
        self.packed_layers: list[PackedLayer] = []
        self.weight_size = self.tape_size = self.scratch_size = 0
        self._graph = graph
        self._arena = _Arena()
        self._code: list[tuple[int, ...]] = []
        self._probes: defaultdict[str, list[tuple[int, Probe]]] = defaultdict(list)
        for slot, probe in enumerate(probes):
            self._probes[probe.layer].append((slot, probe))
        self._norm_after = foldable_norms(graph, self._probes) if fold else {}
        self._absorbed = set(self._norm_after.values())
        self._tables: dict[object, tuple[int, NDArray[np.int32]]] = {}
        self._tape_at: dict[int, int] = {}
        self._weights_at: dict[int, int] = {}
        self.forward = self._compile_forward()
        self.backward = self._compile_backward()
        self.arena_size = self._arena.size + _MARGIN
        self.windows = np.concatenate(
            [table for _, table in self._tables.values()] or [np.zeros(1, np.int32)]
        )

    def _compile_forward(self) -> NDArray[np.int64]:
        layers, arena = self._graph.layers, self._arena
        value = {0: arena.take(layers[0].shape)}
        self._move(Op.READ, layers[0].shape, dst=value[0])
        for index, inputs, releases in self._graph.eval_steps:
            layer = layers[index]
            spent = [x for x in releases if inputs.count(x) == 1 and arena.owners[value[x]] == 1]
            in_place = index in self._absorbed or (layer.kind in ("relu", "add") and spent)
            reused = (spent or inputs)[0] if in_place else None
            value[index] = dst = arena.take(layer.shape) if reused is None else arena.share(value[reused])
            if layer.kind == "zero":
                self._move(Op.ZERO, layer.shape, dst=dst)
            elif layer.kind == "add":
                for count, x in enumerate(x for x in inputs if x != reused):
                    self._move(
                        Op.COPY, layer.shape, value[x], dst, accumulate=count > 0 or reused is not None
                    )
            elif layer.kind == "concat":
                for x, first in self._parts(inputs):
                    self._move(Op.COPY, layers[x].shape, value[x], dst, out_first=first)
            elif index not in self._absorbed:
                self._forward_layer(index, value[inputs[0]], dst)
            for x in releases:
                arena.release(value.pop(x))
        self._move(Op.WRITE, layers[self._graph.output].shape, src=value[self._graph.output])
        for start in value.values():
            arena.release(start)
        return self._take_code()

    def _forward_layer(self, index: int, src: int, dst: int) -> None:
        layer, source = self._graph.layers[index], self._source_shape(index)
        if layer.kind in ("relu", "max_pool"):
            bytes_a_vector = 1 if layer.kind == "relu" else 4
            self._reserve_tape(
                index, planes_of(layer.shape[0]) * layer.shape[1] * layer.shape[2] * bytes_a_vector
            )
        if layer.kind in WEIGHTED:
            self._reserve_weights(index)
        if layer.name in self._probes:
            saved = (max(1, *(probe.in_channel + 1 for _, probe in self._probes[layer.name])), *source[1:])
            self._reserve_tape(index, 32 * _vectors(saved))
            self._move(Op.SAVE, saved, src=src, tape=self._tape_at[index])
        self._apply(_forward_op(layer), index, src, dst)

    def _compile_backward(self) -> NDArray[np.int64]:
        layers, arena, output = self._graph.layers, self._arena, self._graph.output
        readers = Counter(x for step in self._graph.eval_steps for x in step.inputs)
        gradient = {output: arena.take(layers[output].shape)}
        self._move(Op.READ, layers[output].shape, dst=gradient[output])
        for index, inputs, _ in reversed(self._graph.eval_steps):
            layer, src = layers[index], gradient.pop(index)
            for slot, probe in self._probes.get(layer.name, ()):
                self._apply(
                    Op.PROBE, index, src, 0, extra=(probe.in_channel, probe.out_channel, probe.tap, slot, 0)
                )
            for x, first in self._parts(inputs):
                accumulate = x in gradient
                # Sharing is safe where nothing will be added to the buffer later.
                passes_through = index in self._absorbed or (layer.kind == "add" and readers[x] == 1)
                in_place = layer.kind == "relu" and not accumulate and arena.owners[src] == 1
                if not accumulate:
                    gradient[x] = (
                        arena.share(src) if passes_through or in_place else arena.take(layers[x].shape)
                    )
                if passes_through:
                    continue
                if layer.kind in ("add", "concat"):
                    in_first = first if layer.kind == "concat" else 0
                    self._move(
                        Op.COPY, layers[x].shape, src, gradient[x], accumulate=accumulate, in_first=in_first
                    )
                else:
                    self._backward_layer(index, src, gradient[x], accumulate)
            arena.release(src)
        self._finish_backward(gradient[0])
        return self._take_code()

    def _backward_layer(self, index: int, src: int, dst: int, accumulate: bool) -> None:
        self._apply(Op(_forward_op(self._graph.layers[index]) + 1), index, src, dst, accumulate)

    def _finish_backward(self, gradient: int) -> None:
        self._move(Op.WRITE, self._graph.layers[0].shape, src=gradient)

    def _parts(self, inputs: tuple[int, ...]) -> list[tuple[int, int]]:
        """Each input, with its first channel in their concatenation."""
        widths = [self._graph.layers[x].shape[0] for x in inputs]
        return [(x, sum(widths[:place])) for place, x in enumerate(inputs)]

    def _source_shape(self, index: int) -> Shape:
        return self._graph.layers[self._graph.layers[index].inputs[0]].shape

    def _reserve_tape(self, index: int, size: int) -> None:
        self._tape_at[index] = self.tape_size
        self.tape_size += (size + 31) // 32 * 32

    def _reserve_weights(self, index: int) -> None:
        layer = self._graph.layers[index]
        ins, outs, taps = self._source_shape(index)[0], layer.shape[0], layer.kernel[0] * layer.kernel[1]
        depthwise = _forward_op(layer) == Op.DEPTHWISE
        norm = self._graph.layers[self._norm_after[index]].name if index in self._norm_after else ""
        names = ("", layer.name) if layer.kind == "norm" else (layer.name, norm)
        self.packed_layers.append(PackedLayer((self.weight_size, ins, outs, taps, depthwise), *names))
        self._weights_at[index] = self.weight_size
        matrices = 2 * planes_of(outs) if depthwise else planes_of(outs) * ins + planes_of(ins) * outs
        self.weight_size += planes_of(outs) + taps * matrices

    def _apply(
        self,
        op: Op,
        index: int,
        src: int,
        dst: int,
        accumulate: bool = False,
        extra: tuple[int, ...] = (0,) * 5,
    ) -> None:
        layer, source = self._graph.layers[index], self._source_shape(index)
        key = (source[1:], layer.shape[1:], layer.kernel, layer.stride, layer.padding, layer.dilation)
        if key not in self._tables:
            start = sum(len(table) for _, table in self._tables.values())
            self._tables[key] = start, _windows(source[1:], layer.shape[1:], layer)
        padded = (source[1] + 2 * abs(layer.padding[0])) * (source[2] + 2 * abs(layer.padding[1]) + 16)
        columns = (
            layer.kernel[0] * layer.kernel[1] * planes_of(source[0]) * _plane(_CHUNK) if op == Op.CONV else 0
        )
        self.scratch_size = max(self.scratch_size, padded, columns)
        memory = self._tape_at.get(index, 0), self._weights_at.get(index, 0)
        window = *layer.kernel, *layer.stride, *layer.padding, layer.dilation, self._tables[key][0]
        self._code.append((op, src, dst, accumulate, *memory, *source, *layer.shape, *window, *extra))

    def _move(
        self,
        op: Op,
        shape: Shape,
        src: int = 0,
        dst: int = 0,
        *,
        accumulate: bool = False,
        tape: int = 0,
        in_first: int = 0,
        out_first: int = 0,
    ) -> None:
        self._code.append(
            (op, src, dst, accumulate, tape, 0, *shape, *shape, *(0,) * 8, in_first, out_first, 0, 0, 0)
        )

    def _take_code(self) -> NDArray[np.int64]:
        code, self._code = np.array(self._code, dtype=np.int64), []
        return code


def _forward_op(layer: Layer) -> Op:
    """The instruction that runs `layer`. The next in `Op` runs it backwards."""
    if layer.kind in WEIGHTED:
        return Op.DEPTHWISE if layer.depthwise or layer.kind == "norm" else Op.CONV
    return {"relu": Op.RELU, "max_pool": Op.MAXIMUM}.get(layer.kind, Op.AVERAGE)


def _covered(graph: Graph, layer: Layer) -> bool:
    sources = [graph.layers[x].shape for x in layer.inputs]
    odd = layer.kernel[0] % 2 == 1 and layer.kernel[1] % 2 == 1
    if layer.kind == "conv" and layer.depthwise:
        square = layer.kernel[0] == layer.kernel[1] and layer.stride in ((1, 1), (2, 2))
        centred = layer.padding == (layer.dilation * (layer.kernel[0] // 2),) * 2
        return odd and square and centred and layer.shape[0] == sources[0][0]
    if layer.kind == "conv":
        return getattr(layer, "groups", 1) == 1 and (odd or layer.kernel == sources[0][1:])
    if layer.kind in ("avg_pool", "max_pool"):
        small = layer.kind == "avg_pool" or layer.kernel[0] * layer.kernel[1] <= 16
        return small and (odd or layer.kernel == layer.stride)
    if layer.kind == "adaptive_pool":
        return layer.shape[1:] == (1, 1) and layer.kernel == sources[0][1:]
    if layer.kind == "linear":
        return sources[0][1:] == (1, 1)
    if layer.kind == "add":
        return all(shape == layer.shape for shape in sources)
    return layer.kind in ("norm", "relu", "concat", "zero")


def compilable(graph: Graph) -> bool:
    """Whether the kernels cover every layer that `graph` runs in eval mode."""
    return graph.connected and all(_covered(graph, graph.layers[step.position]) for step in graph.eval_steps)


@functools.lru_cache(maxsize=2)
def compile_graph(graph: Graph, probes: tuple[Probe, ...]) -> Program:
    return Program(graph, probes)
