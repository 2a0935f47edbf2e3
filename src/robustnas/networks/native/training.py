"""Train-mode passes on the C kernels, as a differentiable function of the weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from robustnas.networks.graph import Graph
from robustnas.networks.native.binding import Binding
from robustnas.networks.native.compiler import Mode
from robustnas.networks.native.library import fits_graph, native_supports
from robustnas.networks.native.loading import arithmetic
from robustnas.networks.native.lowerings import compilable
from robustnas.networks.native.passes import Memory, Pass, Weights
from robustnas.networks.native.program import Program, compile_graph
from robustnas.networks.network import LayerTree


def trains_natively(network: LayerTree, images: Tensor) -> bool:
    """Whether the kernels cover `network`'s graph in train mode."""
    if not network.exact_weights:
        return False
    graph, weights = network.graph, []
    # Only this graph's layers are looked at, because a supernet has thousands of others.
    for layer in graph.layers:
        if layer.kind in ("conv", "linear"):
            module = network.module_at(layer.name)
            if not layer.operation.matches(module, *graph.input_shapes(layer)):
                return False
            weights.append(module.weight)
    return native_supports(graph, weights, images) and compilable(graph, graph.training_steps)


class NativeTraining(nn.Module):
    """Stands in for `network` in train mode, and calls it where the kernels do not apply."""

    def __init__(self, network: LayerTree, low_precision: bool = False) -> None:
        super().__init__()
        self.network = network
        self.memory = Memory()
        self._low_precision = low_precision
        self._last: tuple[Graph, Mode, Binding | None] | None = None

    def forward(self, images: Tensor, **options: bool) -> Any:
        binding = self._binding(images, options)
        if binding is None or not all(norm.training for norm in binding.norms):
            return self.network(images, **options)
        program = binding.program
        factors = _drop_path_factors(program, images, self.network.drop_path)
        run = Pass(program, Weights(binding, self.memory), images, factors)
        logits = _Function.apply(run, *binding.parameters)  # type: ignore[no-untyped-call]
        return logits if len(program.logits) == 1 else logits.split(program.logits, dim=1)

    def _binding(self, images: Tensor, options: dict[str, bool]) -> Binding | None:
        network, graph, chosen = self.network, self.network.graph, arithmetic(self._low_precision)
        plain = network.training and not images.requires_grad and options.keys() <= {"with_auxiliary"}
        if chosen is None or not plain or not fits_graph(images, graph):
            return None
        mode = Mode(
            chosen,
            training=True,
            backward=torch.is_grad_enabled(),
            drop_path=network.drop_path > 0,
            auxiliary=options.get("with_auxiliary", False),
            winograd=True,
        )
        if self._last is not None and self._last[0] is graph and self._last[1] == mode:
            binding = self._last[2] and self._last[2].current()
        elif trains_natively(network, images):
            binding = Binding(compile_graph(graph, mode), network)
        else:
            binding = None
        self._last = graph, mode, binding
        return binding


def _drop_path_factors(program: Program, images: Tensor, probability: float) -> Tensor | None:
    """Images × layers. They are drawn in the order in which PyTorch's layers would draw them."""
    if not program.factors:
        return None
    factors = images.new_ones(program.factors, len(images))
    if probability > 0:
        for layer in factors:
            layer.bernoulli_(1 - probability)
    return factors.div_(1 - probability).T.contiguous()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: Pass, *parameters: Tensor) -> Tensor:
        context.run = run
        return run.forward()

    @staticmethod
    @once_differentiable
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor | None, ...]:
        run, context.run = context.run, None
        if run is None:
            raise RuntimeError("The kernels allow one backward pass for each training forward pass.")
        return None, *run.weight_gradients(logit_gradient)
