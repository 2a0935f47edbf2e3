"""A network with fixed weights on the C kernels, as a differentiable function of the images."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from robustnas.networks.native.binding import Binding
from robustnas.networks.native.compiler import Mode, Probe
from robustnas.networks.native.library import fits_graph
from robustnas.networks.native.loading import arithmetic
from robustnas.networks.native.passes import Memory, Pass, Weights
from robustnas.networks.native.program import Program, compile_graph
from robustnas.networks.network import Network

# A search scores one network after another, and each can use the memory of the last.
_SHARED_MEMORY = Memory(largest_bytes=64e6)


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
    kernel = next(each.kernel for each in network.graph.layers if each.name == layer)
    taps = kernel[0] * kernel[1]
    sources = module.weight[0].numel() // taps
    depthwise = getattr(module, "groups", 1) > 1
    outputs = [place // (sources * taps) for place in places]
    return [
        Probe(layer, out, out if depthwise else place // taps % sources, place % taps)
        for place, out in zip(places, outputs, strict=True)
    ]


class NativeNetwork:
    """What `network` computes in eval mode, with its weights as they are now.

    `probed` names the parameters whose first `entries` gradients `probed_gradients` gives.
    """

    def __init__(
        self,
        network: Network,
        probed: tuple[str, ...] = (),
        entries: int = 0,
        *,
        low_precision: bool = False,
        winograd: bool = False,
        memory: Memory | None = None,
    ) -> None:
        self._network = network
        self._entries = entries
        self._probes = {name: _probes(network, name, entries) for name in probed}
        chosen = arithmetic(low_precision)
        assert chosen is not None
        probes = tuple(probe for group in self._probes.values() for probe in group)
        mode = Mode(chosen, probes=probes, winograd=winograd)
        self._program = compile_graph(network.graph, mode)
        self._forward_only: Program | None = None
        self._weights = Weights(Binding(self._program, network), memory or _SHARED_MEMORY)

    def reread_weights(self) -> None:
        self._weights = Weights(self._weights.binding.current(), self._weights.memory)

    def __call__(self, images: Tensor) -> Tensor:
        logits: Tensor
        if not fits_graph(images, self._network.graph):
            logits = self._network(images)
        elif images.requires_grad and torch.is_grad_enabled():
            run = Pass(self._program, self._weights, images)
            logits = _Function.apply(images, run)  # type: ignore[no-untyped-call]
        else:  # this program keeps nothing, so its memory does not grow with the batch
            mode = self._program.mode._replace(backward=False)
            self._forward_only = self._forward_only or compile_graph(self._network.graph, mode)
            logits = Pass(self._forward_only, self._weights, images).forward()
        return logits

    @torch.no_grad()
    def probed_gradients(self, images: Tensor, labels: Tensor) -> Tensor:
        """The probed entries of the summed cross-entropy's gradient, in float64."""
        run = Pass(self._program, self._weights, images)
        logits = run.forward()
        errors = logits.softmax(dim=1) - nn.functional.one_hot(labels, logits.shape[1])
        summed = run.image_gradient(errors)[1].double().sum(dim=0)[self._program.probes.places]
        sums = summed.split([len(group) for group in self._probes.values()])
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


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, run: Pass) -> Tensor:
        context.run = run
        return run.forward()

    @staticmethod
    @once_differentiable
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor, None]:
        return context.run.image_gradient(logit_gradient)[0], None
