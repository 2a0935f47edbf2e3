"""Train-mode passes on the C kernels, as a differentiable function of the weights."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from robustnas.networks.graph import Graph
from robustnas.networks.native.library import kernels, layer_table, native_supports, pack
from robustnas.networks.native.program import Op, PackedLayer, Program, planes_of
from robustnas.networks.network import LayerTree

_MEAN_ROW, _NORM_ROWS = 3, 8  # as in training.c
_IMAGES_A_THREAD = 4  # at least, since each thread sums a whole copy of the gradients


class TrainingProgram(Program):
    """BN is not folded, and the input of every layer with weights is kept for its gradient."""

    def __init__(self, graph: Graph) -> None:
        self.norms: list[tuple[str, int, int]] = []
        """Each BN's name, its place among the weights, and its pixel count."""
        self._saved: dict[int, int] = {}
        super().__init__(graph, probes=(), fold=False)

    def _forward_layer(self, index: int, src: int, dst: int) -> None:
        layer = self._graph.layers[index]
        if layer.name:
            self._saved[index] = self._arena.share(src)
        if layer.kind != "norm":
            return super()._forward_layer(index, src, dst)
        channels, height, width = layer.shape
        self._weights_at[index] = self.weight_size
        self.packed_layers.append(
            PackedLayer((self.weight_size, channels, channels, 1, True), layer.name, "")
        )
        self.norms.append((layer.name, self.weight_size, height * width))
        self.weight_size += _NORM_ROWS * planes_of(channels)
        self._reserve_tape(index, 2 * 32 * planes_of(channels))
        for op in (Op.MOMENTS, Op.MERGE_MOMENTS, Op.NORMALISE):
            self._apply(op, index, src, dst)

    def _backward_layer(self, index: int, src: int, dst: int, accumulate: bool) -> None:
        layer = self._graph.layers[index]
        if layer.kind == "norm":
            ops = [Op.SLOPES, Op.MERGE_SLOPES, Op.NORMALISE_BACK]
        else:
            ops = [Op.DEPTHWISE_WEIGHTS if layer.depthwise else Op.CONV_WEIGHTS] if layer.name else []
            if layer.inputs != (0,):  # nothing needs the images' gradient
                super()._backward_layer(index, src, dst, accumulate)
        for op in ops:
            self._apply(op, index, src, dst, accumulate, (0, 0, 0, layer.bias, self._saved[index]))
        if ops:
            self._arena.release(self._saved[index])

    def _finish_backward(self, gradient: int) -> None:
        """There is no image gradient to write out."""


_compiled = functools.lru_cache(maxsize=2)(TrainingProgram)


class NativeTraining(nn.Module):
    """Stands in for `network` in train mode, and calls it where the kernels do not apply."""

    def __init__(self, network: LayerTree) -> None:
        super().__init__()
        self.network = network
        self.spare_arenas: list[Tensor] = []
        """Fresh memory costs a page fault for every 4 kB, which is as slow as the arithmetic."""

    def forward(self, images: Tensor, **options: bool) -> Any:
        network, graph = self.network, self.network.graph
        plain = network.training and not (options or network.drop_path or images.requires_grad)
        # Only this graph's layers are looked at, because a supernet has thousands of others.
        used = (
            network.module_at(layer.name).weight for layer in graph.layers if layer.kind in ("conv", "linear")
        )
        if not (plain and native_supports(graph, used, images)):
            return network(images, **options)
        run = _Pass(self, _compiled(graph), len(images))
        weights = [tensor for pair in run.parameters for tensor in pair if tensor is not None]
        logits = _Function.apply(run, network.normalised(images), *weights)  # type: ignore[no-untyped-call]
        if not logits.requires_grad:
            run.release()
        return logits


class _Pass:
    """One batch, from its forward pass to its backward pass."""

    def __init__(self, owner: NativeTraining, program: TrainingProgram, images: int) -> None:
        self._spares, self._network, self._program = owner.spare_arenas, owner.network, program
        modules = (self._network.module_at(layer.conv) for layer in program.packed_layers)
        self.parameters = [(module.weight, module.bias) for module in modules]
        self._threads = min(torch.get_num_threads(), -(-images // _IMAGES_A_THREAD))
        self._weights = pack(program, self._network)
        self._tape = torch.empty(images, program.tape_size, dtype=torch.uint8)
        size = images * program.arena_size + self._threads * program.scratch_size
        self._memory = self._spares.pop() if self._spares else torch.empty(0)
        if len(self._memory) < size:
            self._memory = torch.empty(size + size // 4, 8, dtype=torch.float32)

    def forward(self, images: Tensor) -> Tensor:
        graph = self._network.graph
        logits = images.new_empty(len(images), graph.layers[graph.output].shape[0])
        self._run(self._program.forward, images.contiguous(), logits, gradients=logits)
        self._track_statistics()
        return logits

    def backward(self, logit_gradient: Tensor) -> list[Tensor]:
        partial = logit_gradient.new_zeros(self._threads, self._program.weight_size, 8)
        self._run(self._program.backward, logit_gradient.contiguous(), logit_gradient, partial)
        self.release()
        packed = partial.sum(dim=0)
        found = [[None if p is None else p.new_empty(p.shape) for p in pair] for pair in self.parameters]
        table = layer_table(self._program, found)
        kernels().robustnas_unpack(table.ctypes.data, len(table), packed.data_ptr())
        return [gradient for pair in found for gradient in pair if gradient is not None]

    def release(self) -> None:
        self._spares.append(self._memory)
        del self._memory

    def _track_statistics(self) -> None:
        for name, start, pixels in self._program.norms:
            norm = self._network.module_at(name)
            if norm.track_running_stats:
                planes, count = planes_of(norm.num_features), pixels * len(self._tape)
                rows = self._weights[start + _MEAN_ROW * planes : start + (_MEAN_ROW + 2) * planes]
                mean, variance = rows.view(2, -1)[:, : norm.num_features]
                norm.num_batches_tracked.add_(1)
                share = norm.momentum or 1 / int(norm.num_batches_tracked)
                # Through .data, as PyTorch's BN does: an open PyTorch pass may have saved these tensors.
                norm.running_mean.data.lerp_(mean, share)
                norm.running_var.data.lerp_(variance * (count / max(count - 1, 1)), share)

    def _run(self, code: NDArray[np.int64], source: Tensor, result: Tensor, gradients: Tensor) -> None:
        """Fills in the `Batch` of training.c."""
        program, images = self._program, len(source)
        sizes = program.arena_size, program.scratch_size, program.weight_size
        memory = self._memory, self._memory[images * program.arena_size :], self._weights
        batch = np.array(
            [
                *(code.ctypes.data, len(code), images, self._threads),
                *(*sizes, source[0].numel(), result[0].numel(), program.tape_size),
                *(tensor.data_ptr() for tensor in memory),
                *(
                    program.windows.ctypes.data,
                    source.data_ptr(),
                    result.data_ptr(),
                    self._tape.data_ptr(),
                    0,
                ),
                *(gradients.data_ptr(), 0, 0, 0),
            ],
            dtype=np.int64,
        )
        kernels().robustnas_run_batch(batch.ctypes.data)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: _Pass, images: Tensor, *weights: Tensor) -> Tensor:
        context.run = run
        return run.forward(images)

    @staticmethod
    @once_differentiable
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.run.backward(logit_gradient)
