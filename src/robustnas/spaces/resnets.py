"""Published residual networks, in their CIFAR forms."""

from collections.abc import Sequence

from robustnas.networks.builder import GraphBuilder
from robustnas.networks.graph import Graph
from robustnas.networks.operations.pooling import PaddedAvgPool
from robustnas.spaces.base import Skeleton

ROBUST_RESNETS = {
    "robustresnet-a1": ((14, 14, 7), (5, 7, 3)),
    "robustresnet-a2": ((17, 17, 8), (7, 9, 4)),
    "robustresnet-a3": ((22, 22, 11), (8, 11, 5)),
    "robustresnet-a4": ((27, 28, 13), (10, 14, 6)),
}
"""The depths and width factors of the three stages."""
_SCALES, _CARDINALITY, _GATE_REDUCTION = 8, 4, 64


def resnet20(skeleton: Skeleton) -> Graph:
    """He et al. (2016), Section 4.2, with shortcuts that subsample and pad with zeros (option A).

    The weights have the names of Idelbayev's checkpoints.
    """
    graph = GraphBuilder(skeleton.image_shape)
    x = graph.relu(graph.norm(graph.conv(0, "conv1", 16, 3), "bn1"))
    for stage, width in enumerate((16, 32, 64), start=1):
        for block in range(3):
            name, stride = f"layer{stage}.{block}", 1 if width == graph.shape(x)[0] else 2
            branch = graph.relu(graph.norm(graph.conv(x, f"{name}.conv1", width, 3, stride), f"{name}.bn1"))
            branch = graph.norm(graph.conv(branch, f"{name}.conv2", width, 3), f"{name}.bn2")
            if stride > 1:
                zeros = graph.zero(x, stride, channels=width // 4)
                x = graph.concat([zeros, graph.pool(x, "avg_pool", 1, stride), zeros])
            x = graph.relu(graph.end_block(graph.add([branch, x])))
    return graph.finish(graph.classifier(x, "linear", skeleton.classes))


def preact_resnet18(skeleton: Skeleton) -> Graph:
    """He et al.'s pre-activation blocks in ResNet-18, with a last BN and ReLU, as in Rice et al. (2020)."""
    graph = GraphBuilder(skeleton.image_shape)
    x = graph.conv(0, "conv1", 64, 3)
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        for block in range(2):
            name, stride = f"layer{stage}.{block}", 1 if width == graph.shape(x)[0] else 2
            active = graph.relu(graph.norm(x, f"{name}.bn1"))
            branch = graph.norm(graph.conv(active, f"{name}.conv1", width, 3, stride), f"{name}.bn2")
            branch = graph.conv(graph.relu(branch), f"{name}.conv2", width, 3)
            if stride > 1:
                x = graph.conv(active, f"{name}.shortcut.0", width, stride=stride)
            x = graph.end_block(graph.add([branch, x]))
    return graph.finish(graph.classifier(graph.relu(graph.norm(x, "bn")), "linear", skeleton.classes))


def robust_resnet(depths: Sequence[int], factors: Sequence[int], skeleton: Skeleton) -> Graph:
    """Huang et al. (2023): a WRN's stem, strides and head, around RobustResBlocks."""
    graph = GraphBuilder(skeleton.image_shape)
    x = graph.conv(0, "stem", 16, 3)
    for stage, (depth, factor) in enumerate(zip(depths, factors, strict=True)):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            x = _robust_block(graph, x, f"stages.{stage}.{block}", 16 * 2**stage * factor, stride)
            graph.end_block(x)
    return graph.finish(graph.classifier(graph.relu(graph.norm(x, "norm")), "classifier", skeleton.classes))


def _robust_block(graph: GraphBuilder, x: int, name: str, planes: int, stride: int) -> int:
    """A hierarchical, aggregated bottleneck with a residual gate: shortcut + u + gate·BN(u).

    As in the released code, the branch reads x itself, where the paper's figure activates it first.
    """
    width, part_width = 4 * planes, _CARDINALITY * (planes // 16)
    active, shortcut = graph.relu(graph.norm(x, f"{name}.bn0")), x
    if stride > 1 or graph.shape(x)[0] != width:
        shortcut = graph.conv(active, f"{name}.shortcut", width, stride=stride)

    inner = graph.relu(graph.norm(graph.conv(x, f"{name}.conv1", _SCALES * part_width), f"{name}.bn1"))
    *filtered, passed = graph.split(inner, _SCALES)
    outputs: list[int] = []
    for index, part in enumerate(filtered):
        source = graph.add([outputs[-1], part]) if outputs and stride == 1 else part
        y = graph.conv(source, f"{name}.parts.{index}.conv", part_width, 3, stride, groups=_CARDINALITY)
        outputs.append(graph.relu(graph.norm(y, f"{name}.parts.{index}.bn")))
    if stride > 1:
        passed = graph.apply(PaddedAvgPool((3, 3), (stride, stride), (1, 1)), passed)
    u = graph.conv(graph.concat([*outputs, passed]), f"{name}.conv3", width)

    v = graph.norm(u, f"{name}.bn3")
    gate = graph.relu(graph.conv(graph.average_to(v, 1), f"{name}.se.squeeze", width // _GATE_REDUCTION))
    gate = graph.sigmoid(graph.conv(gate, f"{name}.se.excite", width))
    return graph.add([shortcut, u, graph.multiply(v, gate)])
