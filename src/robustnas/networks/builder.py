"""The vocabulary in which spaces describe their networks."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal

from robustnas.core.errors import UsageError, unknown
from robustnas.networks.graph import Graph, Layer, Pair, Shape
from robustnas.networks.operations.activations import GELU, ReLU, Sigmoid, SiLU
from robustnas.networks.operations.base import Operation, check_at_least, shown
from robustnas.networks.operations.pooling import AdaptivePool, AvgPool, MaxPool
from robustnas.networks.operations.routing import Add, Concat, DropPath, Input, Multiply, Noise, Slice, Zero
from robustnas.networks.operations.weighted import SHIFTED, Conv, Depthwise, Linear, Norm

_POOLS = {"max_pool": MaxPool, "avg_pool": AvgPool}
_RELU, _ADD, _DROP_PATH = ReLU(), Add(), DropPath()


@functools.lru_cache(maxsize=4096)
def _describe(operation: Operation, *shapes: Shape) -> tuple[Shape, int, int, bool, str]:
    """Cached, because a search builds thousands of graphs from a few dozen distinct layers."""
    return (
        operation.output_shape(*shapes),
        operation.params(*shapes),
        operation.macs(*shapes),
        operation.has_weights(*shapes),
        operation.module_name(*shapes),
    )


def _pair(value: int | Pair) -> Pair:
    if not isinstance(value, (tuple, list)):
        return value, value
    if len(value) != 2:
        raise UsageError(f"A kernel, stride or padding is one number, or two for rows and columns: {value}.")
    return value[0], value[1]


class GraphBuilder:
    """Each method appends a layer and returns its index. Index 0 is the image.

    `x` is the index of a layer's input, and `name` the dotted path of its weights: layers of one name
    share them. With an odd kernel, a stride of s turns a side of n into ceil(n / s), so any image size
    works. Arguments that do not fit raise UsageError.

    Args:
        image_shape: The images' (channels, height, width).

    Example:
        graph = robustnas.GraphBuilder((3, 32, 32))
        x = graph.silu(graph.norm(graph.conv(0, "stem", 16, kernel=3), "norm"))
        finished = graph.finish(graph.classifier(graph.end_block(x), "classifier", classes=10))
    """

    def __init__(self, image_shape: Shape) -> None:
        image = Input(tuple(image_shape))  # type: ignore[arg-type]
        self.layers = [Layer(image, (), image.output_shape())]
        self.blocks: list[int] = []
        self._first_user: dict[str, Layer] = {}

    def shape(self, x: int) -> Shape:
        """The C×H×W of layer `x`'s output."""
        return self._layer(x).shape

    def apply(self, operation: Operation, *inputs: int, name: str = "") -> int:
        """Any `operation`, your own included, on the layers `inputs`. One with weights needs a `name`."""
        if not isinstance(operation, Operation):
            raise UsageError(
                f"{operation!r} is not defined as a layer. Pass a robustnas.Operation's instance."
            )
        if type(operation).__hash__ is None:
            raise operation.refusal("its class must be hashable, as @dataclass(frozen=True) makes it")
        shape, params, macs, has_weights, module = _describe(operation, *map(self.shape, inputs))
        if inputs and min(inputs) < 0:
            raise operation.refusal("its inputs must count from the image, not from the end")
        if not has_weights:
            name = ""
        elif not isinstance(name, str) or name in ("", "relu"):
            raise operation.refusal(f"its weights need a name such as 'blocks.0.first', not {name!r}")
        layer = Layer(operation, inputs, shape, name, name or module, params, macs)
        if layer.module:
            first = self._first_user.setdefault(layer.module, layer)
            if first is not layer and (name or first.operation is not operation):
                self._check_sharing(first, layer)
        self.layers.append(layer)
        return len(self.layers) - 1

    def conv(
        self,
        x: int,
        name: str,
        channels: int,
        kernel: int | Pair = 1,
        stride: int | Pair = 1,
        *,
        bias: bool = False,
        shifted: bool = False,
        groups: int = 1,
        padding: int | Pair | None = None,
    ) -> int:
        """A convolution to `channels`, in `groups`. Its `padding` is by default half of its `kernel`.

        A `shifted` one is 1×1, and reads the input moved by a row and a column.
        """
        kernel = _pair(kernel)
        if shifted:
            padding = SHIFTED
        elif padding is None:
            padding = kernel[0] // 2, kernel[1] // 2
        convolution = Conv(channels, kernel, _pair(stride), _pair(padding), 1, groups, bool(bias))
        return self.apply(convolution, x, name=name)

    def depthwise(self, x: int, name: str, kernel: int, stride: int = 1, dilation: int = 1) -> int:
        """A convolution with one filter a channel."""
        channels, padding = self.shape(x)[0], _pair(dilation * (kernel // 2))
        convolution = Depthwise(channels, _pair(kernel), _pair(stride), padding, dilation, channels)
        return self.apply(convolution, x, name=name)

    def unpadded_conv(self, x: int, name: str, channels: int) -> int:
        """A convolution whose kernel covers the whole input."""
        return self.apply(Conv(channels, self.shape(x)[1:]), x, name=name)

    def norm(self, x: int, name: str, *, affine: bool = True) -> int:
        """Batch normalisation. An `affine` one learns a scale and a shift."""
        return self.apply(Norm(bool(affine)), x, name=name)

    def relu(self, x: int) -> int:
        return self.apply(_RELU, x)

    def silu(self, x: int) -> int:
        return self.apply(SiLU(), x)

    def gelu(self, x: int) -> int:
        return self.apply(GELU(), x)

    def sigmoid(self, x: int) -> int:
        return self.apply(Sigmoid(), x)

    def drop_path(self, x: int) -> int:
        """In training, zeroes `x` for each image with the probability that the recipe sets."""
        return self.apply(_DROP_PATH, x)

    def noise(self, x: int) -> int:
        """Adds standard normal noise, in training and in eval mode."""
        return self.apply(Noise(), x)

    def zero(self, x: int, stride: int = 1, *, channels: int | None = None) -> int:
        """Zeros in the shape of `x` after a `stride`, perhaps with other `channels`."""
        own, height, width = self.shape(x)
        check_at_least(Zero(self.shape(x), self.shape(0)), 1, "stride", stride)
        shape = own if channels is None else channels, -(-height // stride), -(-width // stride)
        return self.apply(Zero(shape, self.shape(0)))

    def pool(
        self,
        x: int,
        kind: Literal["max_pool", "avg_pool"],
        kernel: int,
        stride: int = 1,
        *,
        padding: int | None = None,
    ) -> int:
        """A pool that ignores whatever part of its window lies outside the image.

        Its `padding` is by default (kernel − 1) // 2.
        """
        if kind not in _POOLS:
            raise unknown("pool", kind, _POOLS)
        padding = (kernel - 1) // 2 if padding is None else padding
        return self.apply(_POOLS[kind](_pair(kernel), _pair(stride), _pair(padding)), x)

    def average_to(self, x: int, side: int, kernel: int = 0, stride: int = 1) -> int:
        """Average to side×side: by the given window if that fits exactly, else adaptively."""
        _, height, width = self.shape(x)
        if kernel and height == width == kernel + stride * (side - 1):
            return self.apply(AvgPool(_pair(kernel), _pair(stride)), x)
        return self.apply(AdaptivePool(side, (height, width)), x)

    def add(self, terms: Sequence[int]) -> int:
        """The sum of `terms`, which have one shape. Those that `zero` made are left out."""
        live = [x for x in terms if self._layer(x).kind != "zero"] or list(terms[:1])
        return live[0] if len(live) == 1 else self.apply(_ADD, *live)

    def multiply(self, x: int, gate: int) -> int:
        """`x` times `gate`, which has its shape, or is C×1×1 or 1×H×W."""
        return self.apply(Multiply(), x, gate)

    def concat(self, parts: Sequence[int]) -> int:
        """The channels of `parts`, one after another."""
        return self.apply(Concat(), *parts)

    def split(self, x: int, parts: int | Sequence[int]) -> list[int]:
        """The channels of `x` in that many equal `parts`, or in parts of the given sizes."""
        channels = self.shape(x)[0]
        sizes = [channels // parts for _ in range(parts)] if isinstance(parts, int) else list(parts)
        if sum(sizes) != channels:
            raise UsageError(f"Cannot split {channels} channels into {parts} parts: they must come out even.")
        edges = itertools.accumulate(sizes, initial=0)
        return [self.apply(Slice(start, stop), x) for start, stop in itertools.pairwise(edges)]

    def relu_conv_norm(
        self, x: int, name: str, channels: int, kernel: int = 1, stride: int = 1, *, affine: bool = True
    ) -> int:
        """ReLU, convolution, BN, with the weight names that DARTS and NAS-Bench-201 use."""
        x = self.conv(self.relu(x), f"{name}.op.1", channels, kernel, stride)
        return self.norm(x, f"{name}.op.2", affine=affine)

    def classifier(self, x: int, name: str, classes: int, *, side: int = 1) -> int:
        """An average to side×side, then a linear layer over all of that."""
        if self.shape(x)[1:] != (side, side):
            x = self.average_to(x, side)
        return self.apply(Linear(classes, (side, side)), x, name=name)

    def end_block(self, x: int) -> int:
        """Mark `x` as a block's output, for the proxies that compare blocks."""
        self._layer(x)
        self.blocks.append(x)
        return x

    def finish(self, output: int, auxiliary: int | None = None) -> Graph:
        """The graph whose logits are layer `output`, with an `auxiliary` head's for training."""
        for head in (output, auxiliary):
            if head is not None and self.shape(head)[1:] != (1, 1):
                raise UsageError(
                    f"Logits must be C×1×1, not {shown(self.shape(head))}. End with classifier()."
                )
        return Graph(tuple(self.layers), output, tuple(self.blocks), auxiliary)

    def _layer(self, x: int) -> Layer:
        try:
            return self.layers[x]
        except (IndexError, TypeError):
            raise UsageError(f"{x!r} is not a layer. Pass 0, or what this builder returned.") from None

    def _check_sharing(self, first: Layer, layer: Layer) -> None:
        same_channels = not layer.name or self.shape(first.inputs[0])[0] == self.shape(layer.inputs[0])[0]
        if not (same_channels and first.operation == layer.operation):
            raise layer.operation.refusal(f"a different layer already has the name {layer.module!r}")
