"""The DARTS network (Liu et al., 2019), with the weight names of its original state dicts."""

from robustnas.networks.builder import GraphBuilder
from robustnas.networks.graph import Graph
from robustnas.spaces.base import Skeleton
from robustnas.spaces.genotype import NOISY, Cell, Genotype


class CellBuilder:
    """Adds DARTS cells to a graph. In a supernet (`shared`), BN is not affine and follows pools too."""

    def __init__(self, graph: GraphBuilder, *, shared: bool = False) -> None:
        self.graph = graph
        self.shared = shared

    def cell(self, name: str, cell: Cell, older: int, newer: int, width: int, stride: int) -> int:
        graph, affine = self.graph, not self.shared
        if graph.shape(older)[1:] != graph.shape(newer)[1:]:
            older = self._factorised_reduction(older, f"{name}.preprocess0", width)
        else:
            older = graph.relu_conv_norm(older, f"{name}.preprocess0", width, affine=affine)
        states = [older, graph.relu_conv_norm(newer, f"{name}.preprocess1", width, affine=affine)]
        terms: list[int] = []
        for index, (operation, source, target) in enumerate(cell.wiring()):
            edge = f"{name}.edges.{source}_{target}.{operation}" if self.shared else f"{name}._ops.{index}"
            term = self._operation(operation, states[source], edge, stride if source < 2 else 1)
            terms.append(term if term == states[source] or operation == "none" else graph.drop_path(term))
            if index % 2:
                states.append(graph.add(terms[-2:]))
        return graph.concat([states[state] for state in cell.concat])

    def _operation(self, operation: str, x: int, name: str, stride: int) -> int:
        graph, width = self.graph, self.graph.shape(x)[0]
        if operation.startswith(NOISY):
            return graph.noise(self._operation(operation.removeprefix(NOISY), x, name, stride))
        if operation == "none":
            return graph.zero(x, stride)
        if operation == "skip_connect":
            return x if stride == 1 else self._factorised_reduction(x, name, width)
        if operation == "conv_7x1_1x7":
            x = graph.conv(graph.relu(x), f"{name}.1", width, (1, 7), (1, stride))
            return self._norm(graph.conv(x, f"{name}.2", width, (7, 1), (stride, 1)), f"{name}.3")
        kernel = int(operation[-1])
        if "pool" in operation:
            x = graph.pool(x, "max_pool" if operation.startswith("max") else "avg_pool", kernel, stride)
            return self._norm(x, f"{name}.bn") if self.shared else x
        if operation.startswith("dil"):
            return self._separable(x, name, 0, kernel, stride, dilation=2)
        return self._separable(self._separable(x, name, 0, kernel, stride), name, 4, kernel, 1)

    def _separable(self, x: int, name: str, first: int, kernel: int, stride: int, dilation: int = 1) -> int:
        x = self.graph.depthwise(self.graph.relu(x), f"{name}.op.{first + 1}", kernel, stride, dilation)
        x = self.graph.conv(x, f"{name}.op.{first + 2}", self.graph.shape(x)[0])
        return self._norm(x, f"{name}.op.{first + 3}")

    def _factorised_reduction(self, x: int, name: str, width: int) -> int:
        x = self.graph.relu(x)
        even = self.graph.conv(x, f"{name}.conv_1", width // 2, stride=2)
        odd = self.graph.conv(x, f"{name}.conv_2", width - width // 2, stride=2, shifted=True)
        return self._norm(self.graph.concat([even, odd]), f"{name}.bn")

    def _norm(self, x: int, name: str) -> int:
        return self.graph.norm(x, name, affine=not self.shared)


def darts_graph(genotype: Genotype, skeleton: Skeleton, *, shared: bool = False) -> Graph:
    imagenet = skeleton.stem == "imagenet" if skeleton.stem else min(skeleton.image_shape[1:]) >= 128
    cells = skeleton.cells or (14 if imagenet else 20)
    width = skeleton.channels or (48 if imagenet else 36)
    graph = GraphBuilder(skeleton.image_shape)
    if imagenet:
        x = graph.norm(graph.conv(0, "stem0.0", width // 2, 3, 2), "stem0.1")
        older = graph.norm(graph.conv(graph.relu(x), "stem0.3", width, 3, 2), "stem0.4")
        newer = graph.norm(graph.conv(graph.relu(older), "stem1.1", width, 3, 2), "stem1.2")
    else:
        older = newer = graph.norm(graph.conv(0, "stem.0", 3 * width, 3), "stem.1")
    builder, auxiliary = CellBuilder(graph, shared=shared), None
    for index in range(cells):
        reduces = index in (cells // 3, 2 * cells // 3)
        width *= 1 + reduces
        cell = genotype.reduce if reduces else genotype.normal
        output = builder.cell(f"cells.{index}", cell, older, newer, width, 1 + reduces)
        older, newer = newer, graph.end_block(output)
        if skeleton.auxiliary and index == 2 * cells // 3:
            auxiliary = _auxiliary_head(graph, newer, skeleton.classes, imagenet)
    return graph.finish(graph.classifier(newer, "classifier", skeleton.classes), auxiliary)


def _auxiliary_head(graph: GraphBuilder, x: int, classes: int, imagenet: bool) -> int:
    name = "auxiliary_head.features"
    x = graph.average_to(graph.relu(x), 2, kernel=5, stride=2 if imagenet else 3)
    x = graph.relu(graph.norm(graph.conv(x, f"{name}.2", 128), f"{name}.3"))
    x = graph.unpadded_conv(x, f"{name}.5", 768)
    if not imagenet:
        x = graph.norm(x, f"{name}.6")
    return graph.classifier(graph.relu(x), "auxiliary_head.classifier", classes)
