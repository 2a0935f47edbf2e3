"""Hand-designed networks, in their CIFAR forms. Only `small-resnet` has a size to choose: `channels`."""

from collections.abc import Callable
from functools import partial

from robustnas.networks.builder import GraphBuilder
from robustnas.networks.graph import Graph
from robustnas.spaces.base import Skeleton
from robustnas.spaces.residual import small_resnet
from robustnas.spaces.residual_layers import residual_graph
from robustnas.spaces.resnets import ROBUST_RESNETS, preact_resnet18, resnet20, robust_resnet


def _conv_norm(
    graph: GraphBuilder,
    x: int,
    name: str,
    width: int,
    kernel: int = 1,
    stride: int = 1,
    *,
    bias: bool = False,
) -> int:
    return graph.norm(graph.conv(x, f"{name}.conv", width, kernel, stride, bias=bias), f"{name}.bn")


def _resnet18(graph: GraphBuilder) -> int:
    x = graph.relu(_conv_norm(graph, 0, "stem", 64, 3))
    for index, width in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
        name, stride = f"blocks.{index}", 1 if width == graph.shape(x)[0] else 2
        branch = graph.relu(_conv_norm(graph, x, f"{name}.first", width, 3, stride))
        branch = _conv_norm(graph, branch, f"{name}.second", width, 3)
        if stride > 1:
            x = _conv_norm(graph, x, f"{name}.shortcut", width, 1, stride)
        x = graph.relu(graph.end_block(graph.add([branch, x])))
    return x


def _densenet121(graph: GraphBuilder) -> int:
    def activated_conv(x: int, name: str, width: int, kernel: int) -> int:
        return graph.conv(graph.relu(graph.norm(x, f"{name}.bn")), f"{name}.conv", width, kernel)

    growth = 32
    x = graph.conv(0, "stem", 2 * growth, 3)
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            x = graph.pool(
                activated_conv(x, f"stages.{stage}.entry", graph.shape(x)[0] // 2, 1), "avg_pool", 2, 2
            )
        for index in range(depth):
            narrow = activated_conv(x, f"stages.{stage}.{index}.first", 4 * growth, 1)
            x = graph.concat([activated_conv(narrow, f"stages.{stage}.{index}.second", growth, 3), x])
        graph.end_block(x)
    return graph.relu(graph.norm(x, "norm"))


def _vgg19(graph: GraphBuilder) -> int:
    x = 0
    for stage, (width, depth) in enumerate(((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))):
        for index in range(depth):
            x = graph.relu(_conv_norm(graph, x, f"stages.{stage}.{index}", width, 3, bias=True))
        x = graph.end_block(graph.pool(x, "max_pool", 2, 2))
    return x


def _mobilenet_v2(graph: GraphBuilder) -> int:
    stages = (16, 1, 1), (24, 2, 1), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    x = graph.relu(_conv_norm(graph, 0, "stem", 32, 3))
    for stage, (width, depth, first_stride) in enumerate(stages):
        for index in range(depth):
            name, stride = f"stages.{stage}.{index}", 1 if index else first_stride
            y = graph.relu(_conv_norm(graph, x, f"{name}.expand", graph.shape(x)[0] * (6 if stage else 1)))
            y = graph.relu(
                graph.norm(graph.depthwise(y, f"{name}.filter.conv", 3, stride), f"{name}.filter.bn")
            )
            y = _conv_norm(graph, y, f"{name}.project", width)
            if stride == 1:
                same = graph.shape(x)[0] == width
                y = graph.add([y, x if same else _conv_norm(graph, x, f"{name}.shortcut", width)])
            x = graph.end_block(y)
    return graph.relu(_conv_norm(graph, x, "head", 1280))


def _googlenet(graph: GraphBuilder) -> int:
    def chain(x: int, name: str, *layers: tuple[int, int]) -> int:
        for index, (width, kernel) in enumerate(layers):
            x = graph.relu(_conv_norm(graph, x, f"{name}.{index}", width, kernel, bias=True))
        return x

    inceptions = (
        (64, 96, 128, 16, 32, 32),
        (128, 128, 192, 32, 96, 64),
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
        (256, 160, 320, 32, 128, 128),
        (384, 192, 384, 48, 128, 128),
    )
    x = chain(0, "stem", (192, 3))
    for index, (point, narrow3, wide3, narrow5, wide5, pooled) in enumerate(inceptions):
        if index in (2, 7):
            x = graph.pool(x, "max_pool", 3, 2)
        branches = [
            chain(x, f"blocks.{index}.point", (point, 1)),
            chain(x, f"blocks.{index}.single", (narrow3, 1), (wide3, 3)),
            chain(x, f"blocks.{index}.double", (narrow5, 1), (wide5, 3), (wide5, 3)),
            chain(graph.pool(x, "max_pool", 3), f"blocks.{index}.pooled", (pooled, 1)),
        ]
        x = graph.end_block(graph.concat(branches))
    return x


def _classified(body: Callable[[GraphBuilder], int], skeleton: Skeleton) -> Graph:
    graph = GraphBuilder(skeleton.image_shape)
    return graph.finish(graph.classifier(body(graph), "classifier", skeleton.classes))


def _small_resnet(skeleton: Skeleton) -> Graph:
    return residual_graph(small_resnet(skeleton.image_shape, skeleton.channels), skeleton)


BASELINES: dict[str, Callable[[Skeleton], Graph]] = {
    "small-resnet": _small_resnet,
    "resnet18": partial(_classified, _resnet18),
    "resnet20": resnet20,
    "preact-resnet18": preact_resnet18,
    "densenet121": partial(_classified, _densenet121),
    "vgg19": partial(_classified, _vgg19),
    "mobilenetv2": partial(_classified, _mobilenet_v2),
    "googlenet": partial(_classified, _googlenet),
    **{name: partial(robust_resnet, *sizes) for name, sizes in ROBUST_RESNETS.items()},
}
