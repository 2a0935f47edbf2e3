"""Tells the C kernels where a network's tensors are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from robustnas.networks.native.abi import Packing
from robustnas.networks.native.assembly import Rows
from robustnas.networks.native.program import Program
from robustnas.networks.network import LayerTree

Tensors = dict[str, list[Tensor | None]]
"""For arrays of `abi.Source`, by name, the tensor of each packed layer."""


def address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> tuple[int, int]:
    """The `data` and `count` of an `abi.Array`."""
    if tensor is None:
        return 0, 0
    if not (tensor.is_cpu and tensor.dtype == dtype):
        raise TypeError(f"The kernels need {dtype} on the CPU, not {tensor.dtype} on {tensor.device}.")
    return tensor.data_ptr(), tensor.numel()


class Binding:
    """The rows of `abi.Source` for a program and a network. It keeps alive what they point to."""

    def __init__(self, program: Program, network: LayerTree) -> None:
        self.program, self._network = program, network
        self._watched: list[tuple[dict[str, Any], str, Tensor, int]] = []
        layers = program.packed_layers
        convs = [network.module_at(layer.conv) if layer.conv else None for layer in layers]
        norms = [network.module_at(layer.norm) if layer.norm else None for layer in layers]
        self.norms = [norm for norm in norms if norm is not None]
        self._norm_rows = [row for row, norm in enumerate(norms) if norm is not None]

        learnt = {"weight": (convs, "weight"), "bias": (convs, "bias")}
        learnt |= {"gamma": (norms, "weight"), "beta": (norms, "bias")}
        self._tensors = {array: self._column(*origin) for array, origin in learnt.items()}
        self.parameters = [tensor for _, _, tensor, _ in self._watched]
        self._statistics = {
            "mean": self._column(norms, "running_mean"),
            "variance": self._column(norms, "running_var"),
        }
        if program.mode.training:
            tracking = [norm if norm is not None and norm.track_running_stats else None for norm in norms]
            self._statistics["batches_tracked"] = self._column(tracking, "num_batches_tracked")
        self._mean_and_std = network.mean, network.std
        self.normalisation: list[Tensor | None] = [None, None]
        if network.mean is not None and network.std is not None:
            shape = 1, program.image_shape[0], 1, 1
            self.normalisation = [self._read(network, name, shape) for name in ("mean", "std")]

        self.sources = _with_tensors(program.sources, self._tensors | self._statistics)
        self.sources["epsilon"][self._norm_rows] = [norm.eps for norm in self.norms]
        for name, column in self._strides().items():
            self.sources[name] = column

    def current(self) -> "Binding":
        """Itself, unless a tensor has been replaced, has moved, or could only be read through a copy."""
        network = self._network
        if network.mean is self._mean_and_std[0] and network.std is self._mean_and_std[1]:
            watched = self._watched
            if all(owner[name] is was and was.data_ptr() == data for owner, name, was, data in watched):
                return self
        return Binding(self.program, network)

    def with_momenta(self) -> Rows:
        momenta = [-1 if norm.momentum is None else norm.momentum for norm in self.norms]
        self.sources["momentum"][self._norm_rows] = momenta
        return self.sources

    def empty_gradients(self) -> tuple[list[Tensor], Rows]:
        """One for each of `parameters`, and rows that point to them."""
        columns = {
            array: [None if tensor is None else torch.empty_like(tensor) for tensor in column]
            for array, column in self._tensors.items()
        }
        gradients = [tensor for column in columns.values() for tensor in column if tensor is not None]
        return gradients, _with_tensors(self.sources, columns)

    def _column(self, modules: Sequence[Any], name: str) -> list[Tensor | None]:
        return [None if module is None else self._read(module, name) for module in modules]

    def _read(self, module: Any, name: str, shape: tuple[int, ...] | None = None) -> Tensor | None:
        owner = module._parameters if name in module._parameters else module._buffers
        original: Tensor | None = owner[name]
        if original is None:
            return None
        tensor = original.detach() if shape is None else original.float().expand(shape)
        if not (tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)):
            tensor = tensor.contiguous()
        self._watched.append((owner, name, original, tensor.data_ptr()))
        return tensor

    def _strides(self) -> dict[str, list[int]]:
        strides: defaultdict[str, list[int]] = defaultdict(list)
        for layer, weight in zip(self.program.packed_layers, self._tensors["weight"], strict=True):
            taps = layer.geometry.taps * layer.unrolled
            ins = 1 if layer.packing == Packing.DEPTHWISE else layer.geometry.in_channels // layer.unrolled
            channels_last = weight is not None and not weight.is_contiguous()
            in_stride, tap_stride = (1, ins) if channels_last else (taps, 1)
            strides["out_stride"].append(ins * taps)
            strides["in_stride"].append(in_stride)
            strides["row_stride"].append(layer.geometry.kernel_w * tap_stride)
            strides["tap_stride"].append(tap_stride)
        return strides


def _with_tensors(sources: Rows, tensors: Tensors) -> Rows:
    rows = sources.copy()
    for name, column in tensors.items():
        dtype = torch.int64 if name == "batches_tracked" else torch.float32
        rows[name] = [address(tensor, dtype) for tensor in column]
    return rows
