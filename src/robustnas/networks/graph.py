"""A network as a flat list of layers, which is counted, pruned and compiled without being built."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from robustnas.networks.operations.base import Operation

Shape = tuple[int, int, int]
Pair = tuple[int, int]


class Layer(NamedTuple):
    """One step. `inputs` are indices of earlier layers, and `shape` is the output's C×H×W.

    The properties give the operation's settings, or a neutral value where it has no such setting.
    """

    operation: "Operation"
    inputs: tuple[int, ...]
    shape: Shape
    name: str = ""
    """The dotted path of the layer's weights in a state dict. Empty if it has none."""
    module: str = ""
    """The dotted path of its module in a network. Empty if it needs none."""
    params: int = 0
    macs: int = 0

    @property
    def kind(self) -> str:
        return self.operation.kind

    @property
    def kernel(self) -> Pair:
        return getattr(self.operation, "kernel", (1, 1))

    @property
    def stride(self) -> Pair:
        return getattr(self.operation, "stride", (1, 1))

    @property
    def padding(self) -> Pair:
        """Rows and columns before the image. At -1 the window starts one pixel inside it."""
        return getattr(self.operation, "padding", (0, 0))

    @property
    def dilation(self) -> int:
        return getattr(self.operation, "dilation", 1)

    @property
    def groups(self) -> int:
        return getattr(self.operation, "groups", 1)

    @property
    def depthwise(self) -> bool:
        return getattr(self.operation, "depthwise", False)

    @property
    def bias(self) -> bool:
        """For a norm layer, whether it is affine."""
        return getattr(self.operation, "bias", False)


class Step(NamedTuple):
    """A layer to run, with its inputs after any rewiring, and the values it is the last to read."""

    position: int
    inputs: tuple[int, ...]
    releases: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    """What `GraphBuilder.finish` returns. `params` and `macs` give its cost.

    Args:
        layers: In order of execution. The first is the image.
        output: The index of the layer that gives the logits.
        blocks: The index of the layer that ends each cell or residual block.
        auxiliary: The index of a second head's logits, for training.
        default_proxy: What the proxy `default` stands for here, as the graph's space says.

    Example:
        >>> graph = robustnas.build("small-resnet").graph
        >>> graph.params, [layer.shape for layer in graph.layers if layer.kind == "add"]
    """

    layers: tuple[Layer, ...]
    output: int
    blocks: tuple[int, ...]
    auxiliary: int | None = None
    default_proxy: str = field(default="default", compare=False)

    def __deepcopy__(self, memo: object) -> "Graph":
        return self

    def input_shapes(self, layer: Layer) -> list[Shape]:
        return [self.layers[source].shape for source in layer.inputs]

    def fan_in(self, layer: Layer) -> int:
        return self.layers[layer.inputs[0]].shape[0] // layer.groups * layer.kernel[0] * layer.kernel[1]

    @cached_property
    def params(self) -> int:
        """Trainable values in the built network, dead branches included."""
        return sum({layer.name: layer.params for layer in self.layers}.values())

    @cached_property
    def macs(self) -> int:
        """Multiply-accumulates of the convolutions and linear layers for one image."""
        return sum(layer.macs for layer in self.layers)

    @cached_property
    def connected(self) -> bool:
        """Whether the logits depend on the image at all."""
        reached = [True]
        for layer in self.layers[1:]:
            reached.append(any(reached[source] for source in layer.inputs))
        return reached[self.output]

    @cached_property
    def literal_steps(self) -> tuple[Step, ...]:
        """Every layer as the space defines it: dead branches too, and one activation an edge."""
        wiring = {index: layer.inputs for index, layer in enumerate(self.layers) if index}
        return _with_releases(wiring, {self.output, *self.blocks})

    @cached_property
    def training_steps(self) -> tuple[Step, ...]:
        outputs = {self.output} if self.auxiliary is None else {self.output, self.auxiliary}
        return self._lean_steps(outputs, training=True)

    @cached_property
    def eval_steps(self) -> tuple[Step, ...]:
        return self._lean_steps({self.output}, training=False)

    def _lean_steps(self, outputs: set[int], *, training: bool) -> tuple[Step, ...]:
        """The layers that `outputs` need, with one activation shared by the edges that leave a node."""
        stand_in = list(range(len(self.layers)))
        first_of: dict[tuple[str, tuple[int, ...]], int] = {}
        wiring: dict[int, tuple[int, ...]] = {}
        for index, layer in enumerate(self.layers[1:], start=1):
            wiring[index] = inputs = tuple(stand_in[source] for source in layer.inputs)
            if layer.operation.training_only and not training:
                stand_in[index] = inputs[0]
            elif layer.operation.reusable:
                stand_in[index] = first_of.setdefault((layer.module, inputs), index)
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
