"""A frozen network on any device, with BN folded into the convolutions."""

from collections import Counter
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from robustnas.networks.graph import Graph
from robustnas.networks.network import Network


def foldable_norms(graph: Graph, untouched: Collection[str] = ()) -> dict[int, int]:
    """For each convolution that only a norm layer reads, that norm layer, unless it is `untouched`."""
    readers = Counter(source for step in graph.eval_steps for source in step.inputs)
    return {
        inputs[0]: index
        for index, inputs, _ in graph.eval_steps
        if graph.layers[index].kind == "norm"
        and graph.layers[inputs[0]].kind == "conv"
        and readers[inputs[0]] == 1
        and graph.layers[index].name not in untouched
    }


class FoldedNetwork:
    """What `network` computes in eval mode when it is folded. Layers named `live` keep their weights."""

    def __init__(self, network: Network, live: Collection[str] = ()) -> None:
        self.network = network
        layers = network.graph.layers
        pairs = {c: n for c, n in foldable_norms(network.graph, live).items() if layers[c].name not in live}
        self._absorbed = set(pairs.values())
        self._weights = {c: self._fold(layers[c].name, layers[n].name) for c, n in pairs.items()}

    def __call__(self, images: Tensor) -> Tensor:
        graph = self.network.graph
        images = images.contiguous(memory_format=torch.channels_last)
        return self.network.run(graph, graph.eval_steps, images, self._weighted)[graph.output]

    @torch.no_grad()
    def _fold(self, conv_name: str, norm_name: str) -> tuple[Tensor, Tensor]:
        conv, norm = self.network.module_at(conv_name), self.network.module_at(norm_name)
        scale = torch.rsqrt(norm.running_var + norm.eps)
        if norm.affine:
            scale = scale * norm.weight
        shift = (-norm.running_mean if conv.bias is None else conv.bias - norm.running_mean) * scale
        weight = (conv.weight * scale.view(-1, 1, 1, 1)).contiguous(memory_format=torch.channels_last)
        return weight, shift + norm.bias if norm.affine else shift

    def _weighted(self, index: int, x: Tensor) -> Tensor:
        if index in self._absorbed:
            return x
        module = self.network.module_at(self.network.graph.layers[index].name)
        if index in self._weights:
            return F.conv2d(
                x, *self._weights[index], module.stride, module.padding, module.dilation, module.groups
            )
        output: Tensor = module(x)
        return output
