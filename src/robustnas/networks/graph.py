"""A network as a flat list of layers. It is counted, pruned and compiled without touching torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

Shape = tuple[int, int, int]
Pair = tuple[int, int]
Kind = Literal[
    "input",
    "conv",
    "norm",
    "linear",
    "relu",
    "max_pool",
    "avg_pool",
    "adaptive_pool",
    "add",
    "concat",
    "zero",
    "drop_path",
    "noise",
]
WEIGHTED = ("conv", "norm", "linear")


class Layer(NamedTuple):
    """One step. `inputs` are indices of earlier layers, and `shape` is the output's C×H×W."""

    kind: Kind
    inputs: tuple[int, ...]
    shape: Shape
    name: str = ""
    """The dotted path of the layer's weights in a state dict."""
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    """Rows and columns before the image. At -1 the window starts one pixel inside it."""
    dilation: int = 1
    depthwise: bool = False
    bias: bool = False
    """For a norm layer, whether it is affine."""


class Step(NamedTuple):
    """A layer to run, with its inputs after any rewiring, and the values it is the last to read."""

    position: int
    inputs: tuple[int, ...]
    releases: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    layers: tuple[Layer, ...]
    output: int
    blocks: tuple[int, ...]
    """The layer that ends each cell or residual block."""
    auxiliary: int | None = None

    def __deepcopy__(self, memo: object) -> "Graph":
        return self

    def fan_in(self, layer: Layer) -> int:
        channels = 1 if layer.depthwise else self.layers[layer.inputs[0]].shape[0]
        return channels * layer.kernel[0] * layer.kernel[1]

    @cached_property
    def params(self) -> int:
        """Trainable values in the built network, dead branches included."""
        weighted = {layer.name: layer for layer in self.layers if layer.kind in WEIGHTED}
        return sum(
            layer.shape[0] * (2 * layer.bias if layer.kind == "norm" else self.fan_in(layer) + layer.bias)
            for layer in weighted.values()
        )

    @cached_property
    def macs(self) -> int:
        """Multiply-accumulates of the convolutions and linear layers for one image."""
        return sum(
            self.fan_in(layer) * layer.shape[0] * layer.shape[1] * layer.shape[2]
            for layer in self.layers
            if layer.kind in ("conv", "linear")
        )

    @cached_property
    def connected(self) -> bool:
        """Whether the logits depend on the image at all."""
        reached = [True]
        for layer in self.layers[1:]:
            reached.append(layer.kind != "zero" and any(reached[source] for source in layer.inputs))
        return reached[self.output]

    @cached_property
    def literal_steps(self) -> tuple[Step, ...]:
        """Every layer as the space defines it: dead branches too, and one ReLU an edge."""
        wiring = {index: layer.inputs for index, layer in enumerate(self.layers) if index}
        return _with_releases(wiring, {self.output, *self.blocks})

    @cached_property
    def training_steps(self) -> tuple[Step, ...]:
        outputs = {self.output} if self.auxiliary is None else {self.output, self.auxiliary}
        return self._lean_steps(outputs, skipped=())

    @cached_property
    def eval_steps(self) -> tuple[Step, ...]:
        return self._lean_steps({self.output}, skipped=("drop_path",))

    def _lean_steps(self, outputs: set[int], skipped: tuple[Kind, ...]) -> tuple[Step, ...]:
        """The layers that `outputs` need, with one ReLU shared by the edges that leave a node."""
        stand_in = list(range(len(self.layers)))
        rectified: dict[int, int] = {}
        wiring: dict[int, tuple[int, ...]] = {}
        for index, layer in enumerate(self.layers[1:], start=1):
            wiring[index] = inputs = tuple(stand_in[source] for source in layer.inputs)
            if layer.kind in skipped:
                stand_in[index] = inputs[0]
            elif layer.kind == "relu":
                stand_in[index] = rectified.setdefault(inputs[0], index)
        needed = set(outputs)
        for index in reversed(wiring):
            if index in needed:
                needed.update(wiring[index])
        return _with_releases({index: inputs for index, inputs in wiring.items() if index in needed}, outputs)


def _with_releases(wiring: dict[int, tuple[int, ...]], kept: set[int]) -> tuple[Step, ...]:
    last_reader = {source: index for index, inputs in wiring.items() for source in inputs}
    return tuple(
        Step(index, inputs, tuple({s for s in inputs if last_reader[s] == index and s not in kept}))
        for index, inputs in wiring.items()
    )
