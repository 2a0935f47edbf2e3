"""The fastest valid way to get logits and gradients from a model whose weights stay fixed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from robustnas.core.isolation import evaluating
from robustnas.networks.folded import FoldedNetwork
from robustnas.networks.graph import WEIGHTED, Graph, Layer
from robustnas.networks.native.engine import NativeNetwork
from robustnas.networks.native.library import native_supports
from robustnas.networks.network import Network, conv_window

Classifier = Callable[[Tensor], Tensor]


def follows_graph(model: nn.Module) -> bool:
    """Whether `model` is one of our networks, and nobody has hooked, swapped or patched its parts."""
    if type(model) is not Network or type(model.relu) is not nn.ReLU:
        return False
    for module in model.modules():
        hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        if hooked or "forward" in vars(module):
            return False
    try:
        weighted = (layer for layer in model.graph.layers if layer.kind in WEIGHTED)
        return all(_matches(model.module_at(layer.name), layer, model.graph) for layer in weighted)
    except KeyError:
        return False


def _matches(module: nn.Module, layer: Layer, graph: Graph) -> bool:
    if type(module) is nn.BatchNorm2d:
        return (
            layer.kind == "norm"
            and module.running_var is not None
            and len(module.running_var) == layer.shape[0]
        )
    if type(module) is nn.Linear:
        return layer.kind == "linear" and module.weight.shape == (layer.shape[0], graph.fan_in(layer))
    return (
        type(module) is nn.Conv2d
        and layer.kind == "conv"
        and module.weight.shape[0] == layer.shape[0]
        and module.weight.shape[2:] == layer.kernel
        and module.weight.numel() == layer.shape[0] * graph.fan_in(layer)
        and (module.dilation[0], module.padding_mode) == (layer.dilation, "zeros")
        and (module.stride, module.padding) == conv_window(layer)
    )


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
