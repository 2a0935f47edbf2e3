"""Training a network that starts by averaging its image down on the small images themselves.

An l∞ ball averages to the l∞ ball of the same radius, so the attacker loses nothing by this.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from robustnas.data.dataset import Indices, Pixels, Split
from robustnas.networks.graph import Graph
from robustnas.networks.network import Network
from robustnas.training.objectives import OBJECTIVES
from robustnas.training.recipes import Recipe

_KEPT_BYTES = 2**28
_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class _Averaged:
    """A store of images that averages `pool`×`pool` squares of another's as they are read."""

    split: Split
    pool: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        channels, height, width = self.split.image_shape
        return len(self.split), -(-height // self.pool), -(-width // self.pool), channels

    def __getitem__(self, rows: Indices) -> Pixels:
        parts = []
        for start in range(0, len(rows), _IMAGES_AT_ONCE):
            pixels = torch.from_numpy(self.split.subset(rows[start : start + _IMAGES_AT_ONCE]).pixels())
            small = F.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), self.pool, ceil_mode=True)
            parts.append(small.round_().permute(0, 2, 3, 1).to(torch.uint8))
        return torch.cat(parts).contiguous().numpy()


def at_working_resolution(network: nn.Module, recipe: Recipe) -> tuple[nn.Module, Callable[[Split], Split]]:
    """A network with the same modules that takes the small images, and what makes those."""
    only_linf = OBJECTIVES[recipe.objective].is_linf
    if not (
        recipe.shrink and only_linf and isinstance(network, Network) and _starts_with_pool(network.graph)
    ):
        return network, lambda split: split
    twin = copy.copy(network)
    twin.graph = _without_pool(network.graph)
    pool = network.graph.layers[1].stride[0]

    def shrink(split: Split) -> Split:
        small = replace(split, store=_Averaged(split, pool), rows=np.arange(len(split)))
        channels, height, width = small.image_shape
        return small.in_memory() if len(small) * channels * height * width <= _KEPT_BYTES else small

    return twin, shrink


def _starts_with_pool(graph: Graph) -> bool:
    first, later = graph.layers[1], graph.layers[2:]
    tiles = first.kernel == first.stride == first.stride[::-1] and first.padding == (0, 0)
    return first.kind == "avg_pool" and tiles and all(0 not in layer.inputs for layer in later)


def _without_pool(graph: Graph) -> Graph:
    image = graph.layers[0]._replace(shape=graph.layers[1].shape)
    layers = [
        layer._replace(inputs=tuple(source - 1 for source in layer.inputs)) for layer in graph.layers[2:]
    ]
    return replace(
        graph,
        layers=(image, *layers),
        output=graph.output - 1,
        blocks=tuple(block - 1 for block in graph.blocks),
        auxiliary=graph.auxiliary and graph.auxiliary - 1,
    )
