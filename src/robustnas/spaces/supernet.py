"""A weight-sharing supernet, of which one path runs at a time (Guo et al., 2020)."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.core.errors import UsageError
from robustnas.core.isolation import seeded
from robustnas.networks.graph import Graph, Layer
from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import LayerTree, Network
from robustnas.spaces.base import Skeleton, Space

_MOST_SLICED = 200_000_000


class Supernet(LayerTree):
    """Its BN layers always use the batch's statistics, because running ones would blend all paths.

    In a space whose widths vary, a layer takes the first channels of the widest one's weights (Section 3.3).
    Such a supernet only holds weights, and is as wide as networks within `max_params` and `max_macs` need.
    """

    def __init__(
        self,
        space: Space,
        skeleton: Skeleton,
        seed: int,
        max_params: int | None = None,
        max_macs: int | None = None,
    ) -> None:
        super().__init__()
        self.space = space
        self.skeleton = skeleton

        def fits(arch: str) -> bool:
            graph = space.shared_graph(arch, skeleton)
            return graph.params <= (max_params or math.inf) and graph.macs <= (max_macs or math.inf)

        covering = space.covering_archs_within(fits) if max_params or max_macs else space.covering_archs()
        graphs = [space.shared_graph(arch, skeleton) for arch in covering]
        layers = _widest_layers(graphs)
        self.exact_weights = not space.slices_weights
        size = sum(layer.params for _, layer in layers.values())
        if space.slices_weights and size > _MOST_SLICED:
            raise UsageError(
                f"This space's supernet would have {size:,} parameters, over the limit of {_MOST_SLICED:,}. "
                "Give --max-params, or narrow the space, as in --space residual:widths=16+24+32:depths=1+2."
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
        return self.run(self.graph, self.graph.training_steps, images)[self.graph.output]

    @torch.no_grad()
    def network_for(self, arch: str) -> Network:
        """A separate network with a copy of the path's weights, under the supernet's names."""
        with seeded(0):
            network = Network(self.space.shared_graph(arch, self.skeleton))
        network.to(next(self.parameters()).device).use_channels_last()
        for name, parameter in network.named_parameters():
            parameter.copy_(leading(self.get_parameter(name), parameter.shape))
        network.mean, network.std = self.mean, self.std
        return network

    @torch.no_grad()
    def extract(self, arch: str, calibration: Iterable[Tensor]) -> Network:
        """`network_for`, with BN statistics averaged over `calibration`."""
        network = self.network_for(arch)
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


def leading(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A view of the first entries along every axis."""
    return tensor[tuple(map(slice, shape))]
