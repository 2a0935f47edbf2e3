"""A frozen network on any device, with BN folded into the convolutions."""

import functools
from collections import Counter
from collections.abc import Callable, Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from robustnas.networks.graph import Graph
from robustnas.networks.network import Network, fast_layout
from robustnas.networks.operations.weighted import Conv, Depthwise, Norm


def foldable_norms(graph: Graph, untouched: Collection[str] = ()) -> dict[int, int]:
    """For each convolution that only a norm layer reads, that norm layer, unless it is `untouched`."""
    readers = Counter(source for step in graph.eval_steps for source in step.inputs)
    return {
        inputs[0]: index
        for index, inputs, _ in graph.eval_steps
        if type(graph.layers[index].operation) is Norm
        and type(graph.layers[inputs[0]].operation) in (Conv, Depthwise)
        and readers[inputs[0]] == 1
        and graph.layers[index].name not in untouched
    }


class FoldedNetwork:
    """What `network` computes in eval mode when it is folded. Layers named `live` keep their weights."""

    def __init__(self, network: Network, live: Collection[str] = ()) -> None:
        self.network = network
        layers = network.graph.layers
        pairs = {c: n for c, n in foldable_norms(network.graph, live).items() if layers[c].name not in live}
        self._stand_ins: dict[int, Callable[[Tensor], Tensor]] = {}
        for conv, norm in pairs.items():
            self._stand_ins[conv] = self._folded(layers[conv].name, layers[norm].name)
            self._stand_ins[norm] = _unchanged

    def __call__(self, images: Tensor) -> Tensor:
        graph = self.network.graph
        images = images.contiguous(memory_format=fast_layout(images.device))
        return self.network.run(graph, graph.eval_steps, images, self._stand_ins)[graph.output]

    @torch.no_grad()
    def _folded(self, conv_name: str, norm_name: str) -> Callable[[Tensor], Tensor]:
        conv, norm = self.network.module_at(conv_name), self.network.module_at(norm_name)
        scale = torch.rsqrt(norm.running_var + norm.eps)
        if norm.affine:
            scale = scale * norm.weight
        shift = (-norm.running_mean if conv.bias is None else conv.bias - norm.running_mean) * scale
        weight = (conv.weight * scale.view(-1, 1, 1, 1)).contiguous(memory_format=fast_layout(scale.device))
        return functools.partial(
            F.conv2d,
            weight=weight,
            bias=shift + norm.bias if norm.affine else shift,
            stride=conv.stride,
            padding=conv.padding,
            dilation=conv.dilation,
            groups=conv.groups,
        )


def _unchanged(x: Tensor) -> Tensor:
    return x
