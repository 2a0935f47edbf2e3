"""The network that a `Residual` describes: a stem, stages of pre-activation blocks, and a head."""

from typing import TYPE_CHECKING

from robustnas.networks.builder import GraphBuilder
from robustnas.networks.graph import Graph
from robustnas.networks.operations.activations import ACTIVATIONS
from robustnas.spaces.base import Skeleton

if TYPE_CHECKING:
    from robustnas.spaces.residual import Residual

_EXPANSION = 4
"""How much narrower the inside of a bottleneck or a gate is, and how much wider a depthwise block's."""


def residual_graph(design: "Residual", skeleton: Skeleton, *, shared: bool = False) -> Graph:
    """In a supernet (`shared`), layers that cannot be cut from the same weights get different names."""
    layers = _Layers(design, skeleton)
    graph = layers.graph
    x = layers.stem(f"stems.{design.pool}_{design.stem}" if shared else "stem")
    for stage, (depth, width) in enumerate(zip(design.depths, design.widths, strict=True)):
        for block in range(depth):
            name = f"stages.{stage}.{block}.{design.block}" if shared else f"stages.{stage}.{block}"
            x = graph.end_block(layers.block(x, name, width, stride=2 if stage and not block else 1))
    prefix = f"heads.{len(design.depths)}_{design.head}." if shared else ""
    x = layers.activated(x, f"{prefix}norm")
    return graph.finish(graph.classifier(x, f"{prefix}classifier", skeleton.classes, side=design.head))


class _Layers:
    def __init__(self, design: "Residual", skeleton: Skeleton) -> None:
        self.design = design
        self.graph = GraphBuilder(skeleton.image_shape)

    def stem(self, name: str) -> int:
        """A convolution whose windows reach one pixel beyond their stride, on every side."""
        graph, pool = self.graph, self.design.pool
        x = graph.pool(0, "avg_pool", pool, pool, padding=0) if pool > 1 else 0
        rows, columns = (min(self.design.stem, side) for side in graph.shape(x)[1:])
        return graph.conv(x, name, self.design.widths[0], (rows + 2, columns + 2), (rows, columns), padding=1)

    def activated(self, x: int, name: str) -> int:
        return self.graph.apply(ACTIVATIONS[self.design.activation], self.graph.norm(x, name))

    def block(self, x: int, name: str, width: int, stride: int) -> int:
        graph = self.graph
        active = self.activated(x, f"{name}.bn1")
        branches = {"basic": self._basic, "bottleneck": self._bottleneck, "depthwise": self._depthwise}
        branch = branches[self.design.block](active, name, width, stride)
        if self.design.se:
            branch = self._excited(branch, f"{name}.se")
        branch = graph.drop_path(branch)
        if stride > 1:
            x = graph.conv(graph.pool(active, "avg_pool", stride, stride), f"{name}.shortcut", width)
        return graph.add([branch, x])

    def _basic(self, x: int, name: str, width: int, stride: int) -> int:
        """He et al. (2016), "Identity mappings", Fig. 4e."""
        x = self.activated(self.graph.conv(x, f"{name}.conv1", width, 3, stride), f"{name}.bn2")
        return self.graph.conv(x, f"{name}.conv2", width, 3)

    def _bottleneck(self, x: int, name: str, width: int, stride: int) -> int:
        x = self.activated(self.graph.conv(x, f"{name}.conv1", _narrowed(width)), f"{name}.bn2")
        x = self.activated(self.graph.conv(x, f"{name}.conv2", _narrowed(width), 3, stride), f"{name}.bn3")
        return self.graph.conv(x, f"{name}.conv3", width)

    def _depthwise(self, x: int, name: str, width: int, stride: int) -> int:
        """The inverted bottleneck of Sandler et al. (2018)."""
        wide = _EXPANSION * self.graph.shape(x)[0]
        x = self.activated(self.graph.conv(x, f"{name}.conv1", wide), f"{name}.bn2")
        x = self.activated(self.graph.depthwise(x, f"{name}.conv2", 3, stride), f"{name}.bn3")
        return self.graph.conv(x, f"{name}.conv3", width)

    def _excited(self, x: int, name: str) -> int:
        """Squeeze-and-excitation (Hu et al., 2018, Eqs. 2 to 4), with biases."""
        graph, width = self.graph, self.graph.shape(x)[0]
        gate = graph.conv(graph.average_to(x, 1), f"{name}.squeeze", _narrowed(width), bias=True)
        gate = graph.apply(ACTIVATIONS[self.design.activation], gate)
        return graph.multiply(x, graph.sigmoid(graph.conv(gate, f"{name}.excite", width, bias=True)))


def _narrowed(width: int) -> int:
    return max(4, width // _EXPANSION)
