"""Runs compiled programs on PyTorch tensors, as a differentiable function of the images."""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from robustnas.networks.native.library import kernels, pack
from robustnas.networks.native.program import Probe, compile_graph
from robustnas.networks.network import Network


def _probes(network: Network, name: str, entries: int) -> list[Probe]:
    """The probes for the first `entries` values of a parameter."""
    layer, _, role = name.rpartition(".")
    module = network.module_at(layer)
    places = range(min(entries, getattr(module, role).numel()))
    if role == "bias":
        return [Probe(layer, channel, -1, 0) for channel in places]
    if isinstance(module, nn.BatchNorm2d):
        # A BN weight needs the sum of its gradient too, to centre the input afterwards.
        return [Probe(layer, channel, source, 0) for channel in places for source in (channel, -1)]
    sources, taps = module.weight.shape[1], module.weight[0, 0].numel()
    depthwise = getattr(module, "groups", 1) > 1
    outputs = [place // (sources * taps) for place in places]
    return [
        Probe(layer, out, out if depthwise else place // taps % sources, place % taps)
        for place, out in zip(places, outputs, strict=True)
    ]


class NativeNetwork:
    """What `network` computes in eval mode, with its weights as they are now."""

    def __init__(self, network: Network, probed: tuple[str, ...] = (), entries: int = 0) -> None:
        self._network = network
        self._entries = entries
        self._probes = {name: _probes(network, name, entries) for name in probed}
        self._program = compile_graph(
            network.graph, tuple(p for group in self._probes.values() for p in group)
        )
        self._weights = pack(self._program, network)
        self._workspaces: list[Tensor] = []

    def __call__(self, images: Tensor) -> Tensor:
        if images.shape[1:] != self._network.graph.layers[0].shape or images.dtype != torch.float32:
            logits: Tensor = self._network(images)
        else:
            logits = _Function.apply(self._network.normalised(images), self)  # type: ignore[no-untyped-call]
        return logits

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits for normalised images, and the tape that `backward` needs."""
        graph = self._network.graph
        logits = images.new_empty(len(images), graph.layers[graph.output].shape[0])
        tape = torch.empty(len(images), self._program.tape_size, dtype=torch.uint8)
        self._run(self._program.forward, images.contiguous(), logits, tape, torch.empty(len(images), 0))
        return logits, tape

    def backward(self, logit_gradient: Tensor, tape: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of the normalised images, and each image's raw probe sums."""
        gradient = logit_gradient.new_empty(len(tape), *self._network.graph.layers[0].shape)
        sums = torch.zeros(len(tape), sum(map(len, self._probes.values())), dtype=torch.float64)
        self._run(self._program.backward, logit_gradient.contiguous(), gradient, tape, sums)
        return gradient, sums

    @torch.no_grad()
    def probed_gradients(self, images: Tensor, labels: Tensor) -> Tensor:
        """The probed entries of the summed cross-entropy's gradient, in float64."""
        logits, tape = self.forward(self._network.normalised(images))
        errors = logits.softmax(dim=1) - nn.functional.one_hot(labels, logits.shape[1])
        sums = (
            self.backward(errors, tape)[1].sum(dim=0).split([len(group) for group in self._probes.values()])
        )
        return torch.cat([self._unfolded(name, part) for name, part in zip(self._probes, sums, strict=True)])

    def _unfolded(self, name: str, sums: Tensor) -> Tensor:
        """Turn gradients with respect to packed weights into those of the parameter itself."""
        layer, _, role = name.rpartition(".")
        packed = next((p for p in self._program.packed_layers if layer in (p.conv, p.norm)), None)
        if packed is None:  # a dead branch
            return sums.new_zeros(min(self._entries, self._network.get_parameter(name).numel()))
        if not packed.norm or (layer == packed.norm and role == "bias"):
            return sums
        norm = self._network.module_at(packed.norm)
        channels = [probe.out_channel for probe in self._probes[name]]
        scale: Tensor = (norm.running_var[channels].double() + norm.eps).rsqrt()
        if layer == packed.norm:
            mean: Tensor = norm.running_mean[channels[::2]]
            return (sums[::2] - mean * sums[1::2]) * scale[::2]
        return sums * (scale * norm.weight[channels] if norm.affine else scale)

    def _run(
        self, code: NDArray[np.int64], source: Tensor, result: Tensor, tape: Tensor, sums: Tensor
    ) -> None:
        program = self._program
        threads = max(1, min(torch.get_num_threads(), len(source)))
        while len(self._workspaces) < threads:
            self._workspaces.append(
                torch.zeros(program.arena_size + program.scratch_size, 8, dtype=torch.float32)
            )
        per_image = source, result, tape, sums
        sizes = np.array([tensor.shape[1:].numel() for tensor in per_image], dtype=np.int64)
        next_image = np.zeros(1, dtype=np.int64)

        def work(workspace: Tensor) -> None:
            memory = (
                workspace.data_ptr(),
                workspace[program.arena_size :].data_ptr(),
                self._weights.data_ptr(),
            )
            frame = np.array(
                [*memory, program.windows.ctypes.data, *(t.data_ptr() for t in per_image)], np.int64
            )
            kernels().robustnas_run(
                code.ctypes.data,
                len(code),
                frame.ctypes.data,
                sizes.ctypes.data,
                len(source),
                next_image.ctypes.data,
            )

        helpers = [
            threading.Thread(target=work, args=[workspace]) for workspace in self._workspaces[1:threads]
        ]
        for helper in helpers:
            helper.start()
        work(self._workspaces[0])
        for helper in helpers:
            helper.join()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, engine: NativeNetwork) -> Tensor:
        logits, context.tape = engine.forward(images)
        context.engine = engine
        return logits

    @staticmethod
    @once_differentiable
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor, None]:
        return context.engine.backward(logit_gradient, context.tape)[0], None
