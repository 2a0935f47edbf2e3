"""Says when the C kernels apply."""

from collections.abc import Iterable

import torch
from torch import Tensor

from robustnas.networks.graph import Graph
from robustnas.networks.native.loading import arithmetic
from robustnas.networks.native.lowerings import compilable

# The weights of a layer. Past the first number, rereading them pays only if each thread has many images.
_LARGE_LAYER, _LARGEST_LAYER = 600_000, 4_000_000
_MANY_IMAGES = 16


def native_available() -> bool:
    """Whether the kernels were built, suit this processor and are not switched off."""
    return arithmetic() is not None


def readable(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.layout == torch.strided


def fits_graph(images: Tensor, graph: Graph) -> bool:
    return readable(images) and images.shape[1:] == graph.layers[0].shape and len(images) > 0


def native_supports(graph: Graph, parameters: Iterable[Tensor], images: Tensor) -> bool:
    largest = _LARGEST_LAYER if len(images) >= _MANY_IMAGES * torch.get_num_threads() else _LARGE_LAYER
    return (
        native_available()
        and fits_graph(images, graph)
        and all(readable(parameter) and parameter.numel() <= largest for parameter in parameters)
        and compilable(graph)
    )
