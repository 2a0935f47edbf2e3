"""The PyTorch module that runs a graph."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustnas.networks.graph import WEIGHTED, Graph, Layer, Pair, Step

Weighted = Callable[[int, Tensor], Tensor]
"""Applies the weights of the layer at an index to a tensor."""


def conv_window(layer: Layer) -> tuple[Pair, Pair]:
    """The stride and padding of a layer's Conv2d.

    A 1×1 convolution is given its input already subsampled. PyTorch's strided one corrupts memory in
    its backward pass on the CPU, for channels-last tensors with few channels.
    """
    return ((1, 1), (0, 0)) if layer.kernel == (1, 1) else (layer.stride, layer.padding)


def make_module(graph: Graph, layer: Layer, *, running_statistics: bool = True) -> nn.Module:
    channels, sources = layer.shape[0], graph.layers[layer.inputs[0]].shape[0]
    if layer.kind == "norm":
        return nn.BatchNorm2d(channels, affine=layer.bias, track_running_stats=running_statistics)
    if layer.kind == "linear":
        return nn.Linear(sources, channels)
    groups = channels if layer.depthwise else 1
    return nn.Conv2d(sources, channels, layer.kernel, *conv_window(layer), layer.dilation, groups, layer.bias)


class LayerTree(nn.Module):
    """Holds modules under dotted names, and runs the layers of a graph with them."""

    graph: Graph
    """What `forward` runs."""
    mean: Tensor | None
    std: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.drop_path = 0.0
        self.relu = nn.ReLU()
        # Not in the state dict, which then has exactly the keys of the published networks.
        self.register_buffer("mean", None, persistent=False)
        self.register_buffer("std", None, persistent=False)

    def normalise_with(self, mean: Sequence[float], std: Sequence[float]) -> None:
        device = next(self.parameters()).device
        self.mean = torch.tensor(mean, dtype=torch.float32, device=device).view(1, -1, 1, 1)
        self.std = torch.tensor(std, dtype=torch.float32, device=device).view(1, -1, 1, 1)

    def normalised(self, images: Tensor) -> Tensor:
        return images if self.mean is None or self.std is None else (images - self.mean) / self.std

    def use_channels_last(self) -> None:
        """Store the weights in the layout that makes PyTorch's convolutions fastest."""
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def module_at(self, name: str) -> Any:
        node: Any = self
        for part in name.split("."):
            node = node._modules[part]
        return node

    def attach(self, name: str, module: nn.Module) -> None:
        *parents, leaf = name.split(".")
        node: Any = self
        for part in parents:
            if part not in node._modules:
                node._modules[part] = nn.Module()
            node = node._modules[part]
        node._modules[leaf] = module

    def run(
        self, graph: Graph, steps: Iterable[Step], images: Tensor, weighted: Weighted | None = None
    ) -> dict[int, Tensor]:
        """The values that `steps` leave behind, by layer index."""
        images = self.normalised(images)
        values = {0: images}
        for index, sources, releases in steps:
            layer = graph.layers[index]
            inputs = [values[source] for source in sources]
            if layer.kind in WEIGHTED:
                x = _prepared(layer, inputs[0])
                values[index] = weighted(index, x) if weighted else self.module_at(layer.name)(x)
            elif layer.kind == "zero":
                # Sized from the images, which may be larger or smaller than the graph was built for.
                _, height, width = graph.layers[0].shape
                halvings = max(_halvings(height, layer.shape[1]), _halvings(width, layer.shape[2]))
                sides = [-(-side // 2**halvings) for side in images.shape[2:]]
                values[index] = images.new_zeros(images.shape[0], layer.shape[0], *sides)
            else:
                values[index] = self._weightless(layer, inputs)
            for source in releases:
                del values[source]
        return values

    def _weightless(self, layer: Layer, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        overhang = layer.kernel[0] % 2 == 0
        match layer.kind:
            case "relu":
                rectified: Tensor = self.relu(x)
                return rectified
            case "add":
                return functools.reduce(torch.add, inputs)
            case "concat":
                return torch.cat(inputs, dim=1)
            case "max_pool":
                return F.max_pool2d(x, layer.kernel, layer.stride, layer.padding, ceil_mode=overhang)
            case "avg_pool":
                return F.avg_pool2d(x, layer.kernel, layer.stride, layer.padding, overhang, False)
            case "adaptive_pool":
                return F.adaptive_avg_pool2d(x, layer.shape[1:])
            case "noise":
                return x + torch.randn_like(x)
            case _:
                return _drop_path(x, self.drop_path if self.training else 0.0)


def _halvings(side: int, reduced: int) -> int:
    return next(count for count in range(side.bit_length() + 1) if -(-side // 2**count) <= reduced)


def _drop_path(x: Tensor, probability: float) -> Tensor:
    if probability == 0:
        return x
    return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(1 - probability).div_(1 - probability)


def _prepared(layer: Layer, x: Tensor) -> Tensor:
    if layer.kind == "linear":
        return x.flatten(1)
    if layer.padding[0] < 0:  # padding after the shift gives odd sides the size of the unshifted half
        x = F.pad(x, (-1, 1, -1, 1))
    subsampled = layer.kernel == (1, 1) and layer.stride != (1, 1)
    return x[:, :, :: layer.stride[0], :: layer.stride[1]] if subsampled else x


class Network(LayerTree):
    """Images in [0, 1], N×C×H×W, to logits."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.literal = False
        """Whether to run dead branches and one ReLU an edge, as the published definitions do."""
        for name, layer in {layer.name: layer for layer in graph.layers if layer.kind in WEIGHTED}.items():
            self.attach(name, make_module(graph, layer))

    def forward(self, images: Tensor, with_auxiliary: bool = False) -> Any:
        """The logits. With `with_auxiliary`, the pair of them and the auxiliary head's."""
        graph = self.graph
        if self.literal:
            steps = graph.literal_steps
        else:
            steps = graph.training_steps if self.training or with_auxiliary else graph.eval_steps
        values = self.run(graph, steps, images)
        if with_auxiliary and graph.auxiliary is not None:
            return values[graph.output], values[graph.auxiliary]
        return values[graph.output]
