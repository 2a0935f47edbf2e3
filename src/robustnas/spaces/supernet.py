"""A weight-sharing supernet, of which one path runs at a time (Guo et al., 2020)."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.core.isolation import seeded
from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import LayerTree, Network
from robustnas.spaces.base import Skeleton, Space


class Supernet(LayerTree):
    """Its BN layers always use the batch's statistics, because running ones would blend all paths."""

    def __init__(self, space: Space, skeleton: Skeleton, seed: int) -> None:
        super().__init__()
        self.space = space
        self.skeleton = skeleton
        graphs = [space.shared_graph(arch, skeleton) for arch in space.covering_archs()]
        layers = {layer.module: (graph, layer) for graph in graphs for layer in graph.layers if layer.module}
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
    def extract(self, arch: str, calibration: Iterable[Tensor]) -> Network:
        """A separate network with the path's weights, and BN statistics averaged over `calibration`."""
        with seeded(0):
            network = Network(self.space.shared_graph(arch, self.skeleton))
        network.to(next(self.parameters()).device).use_channels_last()
        for name, parameter in network.named_parameters():
            parameter.copy_(self.get_parameter(name))
        network.mean, network.std = self.mean, self.std
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = None
        running = NativeTraining(network)
        for images in calibration:
            running(images)
        return network.eval()
