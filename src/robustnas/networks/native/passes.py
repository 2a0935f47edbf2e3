"""Hands a program, its memory and PyTorch's tensors to the C kernels."""

import contextlib
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustnas.networks.native import abi
from robustnas.networks.native.abi import Op, Port
from robustnas.networks.native.assembly import Rows
from robustnas.networks.native.binding import Binding, address
from robustnas.networks.native.loading import kernels, thread_launcher
from robustnas.networks.native.program import Program

_IMAGES_A_SHARE = 4  # at least, in training, where each share sums a whole copy of the gradients
_ALIGNMENT = 64
_HEADROOM = 1.25  # for a supernet's next path, or the next network


class Memory:
    """Spare blocks, by purpose. A fresh one costs a page fault for every 4 kB: as much as the arithmetic."""

    def __init__(self, largest_bytes: float = math.inf) -> None:
        self.spares: defaultdict[str, list[NDArray[np.float32]]] = defaultdict(list)
        self.largest_bytes = largest_bytes
        """Larger blocks are not kept."""


class Loan:
    """A block of vectors, which returns to its `Memory` when nothing refers to it."""

    def __init__(self, memory: Memory, purpose: str, vectors: int, lanes: int) -> None:
        self._spares, self._largest_bytes = memory.spares[purpose], memory.largest_bytes
        floats = vectors * lanes + _ALIGNMENT // 4
        self._block: NDArray[np.float32] = np.empty(0, np.float32)
        with contextlib.suppress(IndexError):  # another thread may take the last spare
            self._block = self._spares.pop()
        if len(self._block) < floats:  # NumPy, unlike PyTorch, asks for huge pages
            self._block = np.empty(int(floats * _HEADROOM), np.float32)
        start = self._block.ctypes.data
        self.array = abi.Array(data=start + -start % _ALIGNMENT, count=vectors)

    def __del__(self) -> None:
        if 0 < self._block.nbytes <= self._largest_bytes:
            self._spares.append(self._block)


def _per_image(tensor: Tensor, images: int) -> Any:
    if tensor.shape[0] != images or not tensor.is_contiguous():
        raise ValueError(f"The kernels need a contiguous tensor of {images} rows, not {tuple(tensor.shape)}.")
    data, count = address(tensor)
    return abi.Array(data=data, count=count // images)


def call(function: str, batch: Any, rows: Rows) -> None:
    refused = getattr(kernels(), f"robustnas_{function}")(batch, rows.ctypes.data, len(rows))
    if refused < 0:
        raise RuntimeError("The kernels refused a batch that does not fit its memory.")
    if refused:
        row = rows[refused - 1]
        what = f"{Op(row['op']).name} {row['geometry']}" if function == "run" else f"to {function} a layer"
        raise RuntimeError(f"The kernels refused {what}: row {refused} does not fit its buffers.")


class Weights:
    """A network's weights as they are now, laid out for a program."""

    def __init__(self, binding: Binding, memory: Memory) -> None:
        self.binding, self.memory, program = binding, memory, binding.program
        self._packed = Loan(memory, "weights", program.weight_size, program.mode.arithmetic.lanes)
        call("pack", self.batch(), binding.sources)

    def batch(self, **fields: Any) -> Any:
        arithmetic = self.binding.program.mode.arithmetic
        return abi.Batch(
            target=arithmetic.target,
            low_precision=arithmetic.low_precision,
            threads=torch.get_num_threads(),
            launcher=thread_launcher(),
            weights=self._packed.array,
            pixel_mean=address(self.binding.normalisation[0]),
            pixel_std=address(self.binding.normalisation[1]),
            **{"shares": 1, **fields},
        )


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
            call("track", batch, self.weights.binding.with_momenta())
        return logits

    def image_gradient(self, logit_gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns each image's sums for `program.probes`. It may be called again."""
        gradient, count = torch.empty_like(self._images), len(self._images)
        sums = self._images.new_zeros(count, self.program.probes.size)
        ports = {Port.LOGIT_GRADIENT: logit_gradient.contiguous(), Port.IMAGE_GRADIENT: gradient}
        self._run(self.program.backward, ports, probes=_per_image(sums, count))
        return gradient, sums

    def weight_gradients(self, logit_gradient: Tensor) -> list[Tensor]:
        """One for each of the binding's parameters. It overwrites what the forward pass kept."""
        size = self.program.gradient_size
        sums = self._borrow("gradients", self._shares * size)
        ports = {Port.LOGIT_GRADIENT: logit_gradient.contiguous()}
        batch = self._run(self.program.backward, ports, gradients=sums.array, gradient_size=size)
        gradients, rows = self.weights.binding.empty_gradients()
        call("unpack", batch, rows)
        return gradients

    def _borrow(self, purpose: str, vectors: int) -> Loan:
        return Loan(self.weights.memory, purpose, vectors, self.program.mode.arithmetic.lanes)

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
        call("run", batch, code)
        return batch
