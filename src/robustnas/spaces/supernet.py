"""A weight-sharing supernet, of which one path runs at a time (Guo et al., 2020)."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustnas.core.errors import UsageError
from robustnas.core.isolation import seeded
from robustnas.networks.graph import Graph, Layer, Shape
from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import LayerTree, Network, StandIns
from robustnas.spaces.base import Skeleton, Space

_MOST_SLICED = 200_000_000


class Supernet(LayerTree):
    """Its BN layers always use the batch's statistics, because running ones would blend all paths.

    In a space whose widths vary, a layer takes the first channels of the widest one's weights (Section 3.3).
    """

    def __init__(self, space: Space, skeleton: Skeleton, seed: int) -> None:
        super().__init__()
        self.space = space
        self.skeleton = skeleton
        graphs = [space.shared_graph(arch, skeleton) for arch in space.covering_archs()]
        layers = _widest_layers(graphs)
        self.exact_weights = not space.slices_weights
        size = sum(layer.params for _, layer in layers.values())
        if space.slices_weights and size > _MOST_SLICED:
            raise UsageError(
                f"This space's supernet would have {size:,} parameters, over the limit of {_MOST_SLICED:,}. "
                "Narrow the space, as in --space residual:widths=16+24+32:depths=1+2."
            )
        with seeded(seed):
            for name, (graph, layer) in layers.items():
                module = layer.operation.module(*graph.input_shapes(layer))
                if type(module) is nn.BatchNorm2d:
                    module = nn.BatchNorm2d(
                        module.num_features, affine=module.affine, track_running_stats=False
                    )
                self.attach(name, module)
        self.graph = graphs[0]

    def sample_path(self, rng: np.random.Generator) -> None:
        """Draw the path that `forward` runs. A disconnected one teaches nothing and is redrawn."""
        for _ in range(100):
            self.graph = self.space.shared_graph(self.space.decode(self.space.sample(rng)), self.skeleton)
            if self.graph.connected:
                break

    def forward(self, images: Tensor) -> Tensor:
        graph = self.graph
        stand_ins = None if self.exact_weights else self._sliced_layers()
        return self.run(graph, graph.training_steps, images, stand_ins)[graph.output]

    def _sliced_layers(self) -> StandIns:
        return {
            index: _sliced(self.module_at(layer.name), layer, self.graph.input_shapes(layer)[0])
            for index, layer in enumerate(self.graph.layers)
            if layer.name
        }

    @torch.no_grad()
    def extract(self, arch: str, calibration: Iterable[Tensor]) -> Network:
        """A separate network with the path's weights, and BN statistics averaged over `calibration`."""
        with seeded(0):
            network = Network(self.space.shared_graph(arch, self.skeleton))
        network.to(next(self.parameters()).device).use_channels_last()
        for name, parameter in network.named_parameters():
            parameter.copy_(self.get_parameter(name)[tuple(map(slice, parameter.shape))])
        network.mean, network.std = self.mean, self.std
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = None
        running = NativeTraining(network)
        for images in calibration:
            running(images)
        return network.eval()


def _widest_layers(graphs: list[Graph]) -> dict[str, tuple[Graph, Layer]]:
    widest: dict[str, tuple[Graph, Layer]] = {}
    for graph in graphs:
        for layer in graph.layers:
            if layer.module and (
                layer.module not in widest or layer.params >= widest[layer.module][1].params
            ):
                widest[layer.module] = graph, layer
    return widest


def _sliced(module: nn.Module, layer: Layer, source: Shape) -> Callable[[Tensor], Tensor]:
    """`module`, cut to the channels of `layer` and of its input."""
    if not isinstance(module, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
        return module
    channels = layer.shape[0]
    bias = None if module.bias is None else module.bias[:channels]
    if isinstance(module, nn.BatchNorm2d):
        weight = module.weight[:channels] if module.affine else None
        return partial(
            F.batch_norm, running_mean=None, running_var=None, weight=weight, bias=bias, training=True
        )
    if isinstance(module, nn.Linear):
        return partial(F.linear, weight=module.weight[:channels, : math.prod(source)], bias=bias)
    window = {"stride": module.stride, "padding": module.padding, "dilation": module.dilation}
    weight = module.weight[:channels, : source[0] // layer.groups]
    return partial(F.conv2d, weight=weight, bias=bias, groups=layer.groups, **window)
