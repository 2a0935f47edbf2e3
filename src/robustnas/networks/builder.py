"""The vocabulary in which spaces describe their networks."""

from collections.abc import Sequence
from typing import Literal

from robustnas.networks.graph import Graph, Kind, Layer, Pair, Shape


def _pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


class GraphBuilder:
    """Each method appends a layer and returns its index. Index 0 is the image.

    A stride of s turns a side of n into ceil(n / s), so any image size works.
    """

    def __init__(self, image_shape: Shape) -> None:
        self.layers = [Layer("input", (), image_shape)]
        self.blocks: list[int] = []

    def shape(self, x: int) -> Shape:
        return self.layers[x].shape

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
    ) -> int:
        """A convolution with an odd kernel. A `shifted` one reads the input moved by a row and column."""
        kernel, stride = _pair(kernel), _pair(stride)
        padding = (-1, -1) if shifted else (kernel[0] // 2, kernel[1] // 2)
        shape = self._strided(x, channels, stride)
        return self._append(Layer("conv", (x,), shape, name, kernel, stride, padding, bias=bias))

    def depthwise(self, x: int, name: str, kernel: int, stride: int = 1, dilation: int = 1) -> int:
        shape = self._strided(x, self.shape(x)[0], _pair(stride))
        window = _pair(kernel), _pair(stride), _pair(dilation * (kernel // 2))
        return self._append(Layer("conv", (x,), shape, name, *window, dilation, depthwise=True))

    def norm(self, x: int, name: str, *, affine: bool = True) -> int:
        return self._append(Layer("norm", (x,), self.shape(x), name, bias=affine))

    def relu(self, x: int) -> int:
        return self._elementwise("relu", x)

    def drop_path(self, x: int) -> int:
        return self._elementwise("drop_path", x)

    def noise(self, x: int) -> int:
        """Adds standard normal noise, in training and in eval mode."""
        return self._elementwise("noise", x)

    def zero(self, x: int, stride: int = 1) -> int:
        return self._append(Layer("zero", (), self._strided(x, self.shape(x)[0], _pair(stride))))

    def pool(self, x: int, kind: Literal["max_pool", "avg_pool"], kernel: int, stride: int = 1) -> int:
        """A pool that ignores whatever part of its window lies outside the image."""
        shape = self._strided(x, self.shape(x)[0], _pair(stride))
        return self._append(
            Layer(kind, (x,), shape, "", _pair(kernel), _pair(stride), _pair((kernel - 1) // 2))
        )

    def average_to(self, x: int, side: int, kernel: int = 0, stride: int = 1) -> int:
        """Average down to side×side: by the given window if that fits exactly, else adaptively."""
        channels, height, width = self.shape(x)
        shape = (channels, side, side)
        if height == width == kernel + stride * (side - 1):
            return self._append(Layer("avg_pool", (x,), shape, "", _pair(kernel), _pair(stride)))
        return self._append(Layer("adaptive_pool", (x,), shape, "", (height, width)))

    def add(self, terms: Sequence[int]) -> int:
        live = tuple(x for x in terms if self.layers[x].kind != "zero") or (terms[0],)
        return live[0] if len(live) == 1 else self._append(Layer("add", live, self.shape(live[0])))

    def concat(self, parts: Sequence[int]) -> int:
        _, height, width = self.shape(parts[0])
        return self._append(
            Layer("concat", tuple(parts), (sum(self.shape(x)[0] for x in parts), height, width))
        )

    def relu_conv_norm(
        self, x: int, name: str, channels: int, kernel: int = 1, stride: int = 1, *, affine: bool = True
    ) -> int:
        """ReLU, convolution, BN, with the weight names that DARTS and NAS-Bench-201 use."""
        x = self.conv(self.relu(x), f"{name}.op.1", channels, kernel, stride)
        return self.norm(x, f"{name}.op.2", affine=affine)

    def unpadded_conv(self, x: int, name: str, channels: int) -> int:
        """A convolution whose kernel covers the whole input."""
        _, height, width = self.shape(x)
        return self._append(Layer("conv", (x,), (channels, 1, 1), name, (height, width)))

    def classifier(self, x: int, name: str, classes: int) -> int:
        """A global average, then a linear layer."""
        if self.shape(x)[1:] != (1, 1):
            x = self.average_to(x, 1)
        return self._append(Layer("linear", (x,), (classes, 1, 1), name, bias=True))

    def end_block(self, x: int) -> int:
        self.blocks.append(x)
        return x

    def finish(self, output: int, auxiliary: int | None = None) -> Graph:
        return Graph(tuple(self.layers), output, tuple(self.blocks), auxiliary)

    def _elementwise(self, kind: Kind, x: int) -> int:
        return self._append(Layer(kind, (x,), self.shape(x)))

    def _strided(self, x: int, channels: int, stride: Pair) -> Shape:
        _, height, width = self.shape(x)
        return channels, -(-height // stride[0]), -(-width // stride[1])

    def _append(self, layer: Layer) -> int:
        self.layers.append(layer)
        return len(self.layers) - 1
