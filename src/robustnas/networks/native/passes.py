"""Hands a program, its memory and PyTorch's tensors to the C kernels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from robustnas.networks.native import abi
from robustnas.networks.native.abi import Op, Packing, Port
from robustnas.networks.native.assembly import Rows
from robustnas.networks.native.loading import kernels, thread_launcher
from robustnas.networks.native.program import Program
from robustnas.networks.network import LayerTree

Tensors = dict[str, list[Tensor | None]]
"""For arrays of `abi.Source`, by name, the tensor of each packed layer."""
_IMAGES_A_SHARE = 4  # at least, in training, where each share sums a whole copy of the gradients


class Memory:
    """Spare blocks, by purpose. A fresh one costs a page fault for every 4 kB: as much as the arithmetic."""

    def __init__(self) -> None:
        self.spares: defaultdict[str, list[Tensor]] = defaultdict(list)


class _Loan:
    """A block of vectors, which returns to its `Memory` when nothing refers to it."""

    def __init__(self, memory: Memory, purpose: str, vectors: int, lanes: int) -> None:
        self._spares = memory.spares[purpose]
        self._block = self._spares.pop() if self._spares else torch.empty(0)
        if len(self._block) < max(vectors, 1) * lanes:  # with room for a supernet's next path
            self._block = torch.empty((vectors + vectors // 4 + 1) * lanes, dtype=torch.float32, device="cpu")
        self.array = abi.Array(data=self._block.data_ptr(), count=vectors)

    def __del__(self) -> None:
        self._spares.append(self._block)


def _address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> tuple[int, int]:
    if tensor is None:
        return 0, 0
    if not (tensor.is_cpu and tensor.dtype == dtype):
        raise TypeError(f"The kernels need {dtype} on the CPU, not {tensor.dtype} on {tensor.device}.")
    return tensor.data_ptr(), tensor.numel()


def _per_image(tensor: Tensor, images: int, dtype: torch.dtype = torch.float32) -> Any:
    if len(tensor) != images or not tensor.is_contiguous():
        raise ValueError(f"The kernels need a contiguous tensor of {images} rows, not {tuple(tensor.shape)}.")
    data, count = _address(tensor, dtype)
    return abi.Array(data=data, count=count // images)


def _call(function: str, batch: Any, rows: Rows) -> None:
    refused = getattr(kernels(), f"robustnas_{function}")(batch, rows.ctypes.data, len(rows))
    if refused < 0:
        raise RuntimeError("The kernels refused a batch that does not fit its memory.")
    if refused:
        row = rows[refused - 1]
        name = Op(row["op"]).name if function == "run" else f"{Packing(row['packing']).name} weights"
        raise RuntimeError(f"The kernels refused {name} {row['geometry']}, which does not fit its buffers.")


def _dense(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last):
        return tensor
    return tensor.contiguous()


def _with_tensors(sources: Rows, tensors: Tensors) -> Rows:
    rows = sources.copy()
    for name, column in tensors.items():
        dtype = torch.int64 if name == "batches_tracked" else torch.float32
        rows[name] = [_address(tensor, dtype) for tensor in column]
    return rows


class Weights:
    """A network's weights as they are now, laid out for `program`."""

    def __init__(self, program: Program, network: LayerTree, memory: Memory) -> None:
        self.program, self.memory = program, memory
        convs = [network.module_at(layer.conv) if layer.conv else None for layer in program.packed_layers]
        norms = [network.module_at(layer.norm) if layer.norm else None for layer in program.packed_layers]
        self.parameters: Tensors = {
            "weight": _attributes(convs, "weight"),
            "bias": _attributes(convs, "bias"),
            "gamma": _attributes(norms, "weight"),
            "beta": _attributes(norms, "bias"),
        }
        self._tensors = {name: list(map(_dense, column)) for name, column in self.parameters.items()}
        self._tensors["mean"] = list(map(_dense, _attributes(norms, "running_mean")))
        self._tensors["variance"] = list(map(_dense, _attributes(norms, "running_var")))
        if program.mode.training:
            tracking = [norm if norm and norm.track_running_stats else None for norm in norms]
            self._tensors["batches_tracked"] = _attributes(tracking, "num_batches_tracked")
        self.sources = _with_tensors(program.sources, self._tensors)
        self.sources["epsilon"] = [norm.eps if norm else 0 for norm in norms]
        self.sources["momentum"] = [
            norm.momentum if norm and norm.momentum is not None else -1 for norm in norms
        ]
        self._set_strides()

        self._normalisation: list[Tensor | None] = [None, None]
        if network.mean is not None and network.std is not None:
            shape = 1, program.image_shape[0], 1, 1
            self._normalisation = [
                each.float().expand(shape).contiguous() for each in (network.mean, network.std)
            ]
        self._packed = _Loan(memory, "weights", program.weight_size, program.mode.arithmetic.lanes)
        _call("pack", self.batch(), self.sources)

    def batch(self, **fields: Any) -> Any:
        arithmetic = self.program.mode.arithmetic
        return abi.Batch(
            target=arithmetic.target,
            low_precision=arithmetic.low_precision,
            threads=torch.get_num_threads(),
            launcher=thread_launcher(),
            weights=self._packed.array,
            pixel_mean=_address(self._normalisation[0]),
            pixel_std=_address(self._normalisation[1]),
            **{"shares": 1, **fields},
        )

    def empty_gradients(self) -> Tensors:
        """Laid out as the weights were read."""
        return {
            name: [None if tensor is None else torch.empty_like(tensor) for tensor in self._tensors[name]]
            for name in self.parameters
        }

    def _set_strides(self) -> None:
        strides = []
        for layer, weight in zip(self.program.packed_layers, self._tensors["weight"], strict=True):
            taps = layer.geometry.taps
            ins = layer.geometry.in_channels if layer.packing == Packing.DENSE else 1
            channels_last = weight is not None and not weight.is_contiguous()
            strides.append((ins * taps, 1, ins) if channels_last else (ins * taps, taps, 1))
        for name, column in zip(
            ("out_stride", "in_stride", "tap_stride"), zip(*strides, strict=True), strict=False
        ):
            self.sources[name] = column


def _attributes(modules: Sequence[Any], name: str) -> list[Tensor | None]:
    return [None if module is None else getattr(module, name) for module in modules]


class Pass:
    """One batch, from its forward pass to its backward pass.

    `program` is that of `weights`, or one that differs only in having no backward pass.
    """

    def __init__(
        self, program: Program, weights: Weights, images: Tensor, factors: Tensor | None = None
    ) -> None:
        self.program, self.weights = program, weights
        self._images, self._factors = images.detach().contiguous(), factors
        most = -(-len(images) // _IMAGES_A_SHARE) if program.mode.training else len(images)
        self._shares = min(torch.get_num_threads(), most)
        self._kept = self._borrow("kept", len(images) * program.kept_size)

    def forward(self) -> Tensor:
        logits = self._images.new_empty(len(self._images), sum(self.program.logits))
        batch = self._run(self.program.forward, {Port.LOGITS: logits})
        if self.program.mode.training:
            _call("track", batch, self.weights.sources)
        return logits

    def image_gradient(self, logit_gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns each image's sums for the probes. It may be called again."""
        gradient, count = torch.empty_like(self._images), len(self._images)
        sums = self._images.new_zeros(count, len(self.program.mode.probes), dtype=torch.float64)
        ports = {Port.LOGIT_GRADIENT: logit_gradient.contiguous(), Port.IMAGE_GRADIENT: gradient}
        self._run(self.program.backward, ports, probes=_per_image(sums, count, torch.float64))
        return gradient, sums

    def weight_gradients(self, logit_gradient: Tensor) -> Tensors:
        """Like `weights.parameters`. It overwrites what the forward pass kept."""
        size = self.program.gradient_size
        sums = self._borrow("gradients", self._shares * size)
        ports = {Port.LOGIT_GRADIENT: logit_gradient.contiguous()}
        batch = self._run(self.program.backward, ports, gradients=sums.array, gradient_size=size)
        gradients = self.weights.empty_gradients()
        _call("unpack", batch, _with_tensors(self.weights.sources, gradients))
        return gradients

    def _borrow(self, purpose: str, vectors: int) -> _Loan:
        return _Loan(self.weights.memory, purpose, vectors, self.program.mode.arithmetic.lanes)

    def _run(self, code: Rows, ports: dict[Port, Tensor], **fields: Any) -> Any:
        program, count = self.program, len(self._images)
        local = self._borrow("local", self._shares * program.largest_group * program.local_size)
        scratch = self._borrow("scratch", self._shares * program.scratch_size)
        batch = self.weights.batch(
            images=count,
            shares=self._shares,
            kept=self._kept.array,
            kept_size=program.kept_size,
            local=local.array,
            local_size=program.local_size,
            scratch=scratch.array,
            scratch_size=program.scratch_size,
            largest_group=program.largest_group,
            **fields,
        )
        for port, tensor in {Port.IMAGES: self._images, **ports}.items():
            batch.ports[port] = _per_image(tensor, count)
        if self._factors is not None:
            batch.factors = _per_image(self._factors, count)
        _call("run", batch, code)
        return batch
