"""A network reduced to what our own proxies read: the kind of each step, and what feeds it."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from robustnas.networks.graph import Graph
from robustnas.networks.operations.activations import Activation

_KINDS = {
    **dict.fromkeys(("convolution", "addmm", "mm"), "weights"),
    **dict.fromkeys(("relu", "gelu", "silu", "elu", "leaky_relu", "hardtanh", "hardswish", "tanh"), "relu"),
    "cat": "concat",
    "avg_pool2d": "avg_pool",
    "max_pool2d_with_indices": "max_pool",
}
_KINKED = ("relu", "leaky_relu", "hardtanh", "hardswish")


class Node(NamedTuple):
    """Node 0 is the image, and the last node gives the logits. Any other kind sums its inputs."""

    kind: str
    inputs: tuple[int, ...]
    weights: int = 0
    blurs: bool = False
    """Whether it is a pool that keeps the resolution, and so only loses detail."""
    kinked: bool = False
    """Whether it is an activation whose slope jumps."""
    pixels: int = 0
    """Of its output, if it is a convolution wider than 1×1."""


def wiring_of_graph(graph: Graph) -> list[Node]:
    nodes, positions = [Node("input", ())], {0: 0}
    for index, inputs, _ in graph.eval_steps:
        layer, sources = graph.layers[index], tuple(positions[source] for source in inputs)
        positions[index] = len(nodes)
        if layer.kind in ("conv", "linear"):
            pixels = layer.shape[1] * layer.shape[2] if layer.kernel != (1, 1) else 0
            nodes.append(Node("weights", sources, graph.fan_in(layer) * layer.shape[0], pixels=pixels))
        elif isinstance(layer.operation, Activation):
            nodes.append(Node("relu", sources, kinked=layer.kind in _KINKED))
        elif layer.params and layer.macs:
            nodes.append(Node("weights", sources, layer.params))
        else:
            nodes.append(
                Node(
                    layer.kind,
                    sources,
                    blurs=layer.kind in ("avg_pool", "max_pool") and layer.stride == (1, 1),
                )
            )
    return nodes


class _Recorder(TorchDispatchMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes = [Node("input", ())]
        # Tensors are held, so that none of their ids is given out again.
        self.positions = {id(images): (0, images)}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        output = next((leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)), None)
        inputs = tuple(
            self.positions[id(leaf)][0] for leaf in tree_leaves(args) if id(leaf) in self.positions
        )
        name = func.overloadpacket.__name__.strip("_")
        if output is None or not inputs or name.endswith("_like") or name.startswith("new_"):
            return result
        kind = (
            "norm"
            if any(f"{over}_norm" in name for over in ("batch", "group", "layer"))
            else _KINDS.get(name, name)
        )
        weight = args[2 if name == "addmm" else 1] if kind == "weights" else None
        weights = 0 if weight is None or id(weight) in self.positions else weight.numel()
        blurs = kind in ("avg_pool", "max_pool") and _keeps_resolution(args, output)
        is_wide = name == "convolution" and args[1].shape[2:].numel() > 1
        self.positions[id(output)] = len(self.nodes), output
        self.nodes.append(
            Node(kind, inputs, weights, blurs, name in _KINKED, output.shape[2:].numel() if is_wide else 0)
        )
        return result


def _keeps_resolution(args: Any, output: Tensor) -> bool:
    """Whether a pool has a stride of 1 and is not global. Its padding may have been a step of its own."""
    stride = args[2] if len(args) > 2 and args[2] else args[1]
    return bool(output.shape == args[0].shape or (set(stride) == {1} and output.shape[2:].numel() > 1))


@torch.no_grad()
def wiring_of_module(model: nn.Module, images: Tensor) -> list[Node]:
    """Read from the operations that one forward pass runs."""
    with _Recorder(images) as recorder:
        logits = model(images)
    return _with_whole_sums(recorder.nodes[: recorder.positions.get(id(logits), (0,))[0] + 1])


def _with_whole_sums(nodes: list[Node]) -> list[Node]:
    """PyTorch adds two tensors at a time. Join (a + b) + c into one node, so that a walk picks each alike."""
    readers = Counter(source for node in nodes for source in node.inputs)
    for index, node in enumerate(nodes):
        if node.kind == "add" and nodes[first := node.inputs[0]].kind == "add" and readers[first] == 1:
            nodes[index] = node._replace(inputs=nodes[first].inputs + node.inputs[1:])
    return nodes
