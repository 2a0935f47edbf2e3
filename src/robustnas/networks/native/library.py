"""Loads the C kernels, says when they apply, and lays weights out for them."""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustnas.networks.graph import Graph
from robustnas.networks.native.program import Program, compilable
from robustnas.networks.network import LayerTree

# Past this many weights in a layer, batching in PyTorch beats rereading them for every image.
_LARGEST_LAYER = 600_000


@functools.cache
def _loaded() -> ctypes.CDLL | None:
    spec = importlib.util.find_spec("robustnas.networks.native._kernels")
    if spec is None or spec.origin is None:
        return None
    library = ctypes.CDLL(spec.origin)
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    library.robustnas_run.argtypes = [pointer, integer, pointer, pointer, integer, pointer]
    library.robustnas_run_batch.argtypes = [pointer]
    library.robustnas_pack.argtypes = [pointer, pointer, integer, pointer]
    library.robustnas_unpack.argtypes = [pointer, integer, pointer]
    return library if library.robustnas_supported() else None


def kernels() -> ctypes.CDLL:
    library = _loaded()
    assert library is not None
    return library


def native_available() -> bool:
    """Whether the kernels were built, suit this processor and are not switched off."""
    return os.environ.get("ROBUSTNAS_NATIVE") != "0" and _loaded() is not None


def native_supports(graph: Graph, parameters: Iterable[Tensor], images: Tensor) -> bool:
    def readable(tensor: Tensor) -> bool:
        return tensor.is_cpu and tensor.dtype == torch.float32

    return (
        native_available()
        and readable(images)
        and images.shape[1:] == graph.layers[0].shape
        and all(readable(parameter) and parameter.numel() <= _LARGEST_LAYER for parameter in parameters)
        and compilable(graph)
    )


def layer_table(program: Program, tensors: Sequence[Sequence[Tensor | None]]) -> NDArray[np.int64]:
    """The `Source` rows of kernels.h. The caller keeps the tensors, up to six a layer, alive."""
    rows = [
        (*layer.geometry, *(0 if each is None else each.data_ptr() for each in own), *(0,) * (6 - len(own)))
        for layer, own in zip(program.packed_layers, tensors, strict=True)
    ]
    return np.array(rows, dtype=np.int64)


def pack(program: Program, network: LayerTree) -> Tensor:
    """The network's weights as they are now, where `program` expects them."""
    tensors, epsilons = [], []
    for _, conv_name, norm_name in program.packed_layers:
        found, eps = [None, None], 0.0
        if conv_name:
            found = [(conv := network.module_at(conv_name)).weight, conv.bias]
        if norm_name:
            norm = network.module_at(norm_name)
            found, eps = [*found, norm.running_mean, norm.running_var, norm.weight, norm.bias], norm.eps
        tensors.append([None if tensor is None else tensor.contiguous() for tensor in found])
        epsilons.append(eps)
    weights = torch.zeros(program.weight_size, 8, dtype=torch.float32)
    table, guards = layer_table(program, tensors), np.array(epsilons, dtype=np.float64)
    kernels().robustnas_pack(table.ctypes.data, guards.ctypes.data, len(table), weights.data_ptr())
    return weights
