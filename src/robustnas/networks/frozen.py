"""The fastest valid way to get logits and gradients from a model whose weights stay fixed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from robustnas.core.isolation import evaluating
from robustnas.networks.folded import FoldedNetwork
from robustnas.networks.native.engine import NativeNetwork
from robustnas.networks.native.library import native_supports
from robustnas.networks.network import Network

Classifier = Callable[[Tensor], Tensor]


def follows_graph(model: nn.Module) -> bool:
    """Whether `model` is one of our networks, and nobody has hooked, swapped or patched its parts."""
    if type(model) is not Network:
        return False
    for module in model.modules():
        hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        if hooked or "forward" in vars(module):
            return False
    graph = model.graph
    try:
        return all(
            layer.operation.matches(model.module_at(layer.module), *graph.input_shapes(layer))
            for layer in graph.layers
            if layer.module
        )
    except KeyError:
        return False


def fastest(model: nn.Module, images: Tensor, probed: tuple[str, ...] = (), entries: int = 0) -> Classifier:
    """A stand-in for `model`, which must stay in eval mode and unchanged while the stand-in is used.

    `probed` names the parameters whose first `entries` gradients will be asked for.
    """
    if not (isinstance(model, Network) and follows_graph(model)):
        return model
    if native_supports(model.graph, model.parameters(), images):
        return NativeNetwork(model, probed, entries)
    return FoldedNetwork(model, {name.rpartition(".")[0] for name in probed})


@contextmanager
def frozen(model: nn.Module, images: Tensor) -> Iterator[Classifier]:
    """Yield `model`'s eval-mode function, for inputs like `images`, and leave the model as it was."""
    with evaluating(model):
        yield fastest(model, images)
