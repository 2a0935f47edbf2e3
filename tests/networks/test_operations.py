"""Every runner agrees with plain PyTorch on any graph that the builder accepts."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import robustnas
from robustnas import GraphBuilder, Network, UsageError
from robustnas.core.isolation import seeded
from robustnas.networks.backends import training_passes
from robustnas.networks.folded import FoldedNetwork
from robustnas.networks.frozen import fastest
from tests.networks.random_graphs import Drawing, Gated, Softsign

SEEDS = range(150)


def drawn(seed):
    drawing = Drawing(seed)
    with seeded(seed), torch.no_grad():
        model = Network(drawing.finished())
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.3, 0.3)))
        return drawing, model, torch.rand(6, *model.graph.layers[0].shape), torch.randn(6, 5)


def figures(logits, wanted, direction):
    gradients = torch.autograd.grad(logits, wanted, direction.to(logits.dtype), materialize_grads=True)
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def assert_agree(found, expected):
    for actual, exact in zip(found, expected, strict=True):
        assert (actual.double() - exact).norm() <= 1e-3 * exact.norm() + 1e-6


@pytest.mark.parametrize("seed", SEEDS)
def test_every_runner_equals_plain_pytorch(seed):
    drawing, model, images, direction = drawn(seed)
    exact, probe = copy.deepcopy(model.eval()).double(), images.clone().requires_grad_()
    expected = figures(drawing.literal(exact, probe.double()), [probe], direction)
    for runner in (model, FoldedNetwork(model), fastest(model, images)):
        assert_agree(figures(runner(probe), [probe], direction), expected)

    expected = figures(drawing.literal(exact.train(), images.double()), list(exact.parameters()), direction)
    passes = training_passes(model.train(), images, low_precision=False)
    assert_agree(figures(passes.model(images), list(model.parameters()), direction), expected)

    with FlopCounterMode(display=False) as counter:
        drawing.literal(exact.eval(), images[:1].double())
    assert model.graph.macs == counter.get_total_flops() // 2
    assert model.graph.params == sum(parameter.numel() for parameter in model.parameters())


def test_the_draws_reach_every_kind_and_some_refusals():
    drawings = [Drawing(seed) for seed in SEEDS]
    graphs = [drawing.finished() for drawing in drawings]
    kinds = {graph.layers[step.position].kind for graph in graphs for step in graph.training_steps}
    assert kinds == {
        *(
            "conv",
            "norm",
            "linear",
            "relu",
            "silu",
            "gelu",
            "sigmoid",
            "max_pool",
            "avg_pool",
            "adaptive_pool",
        ),
        *("add", "multiply", "concat", "slice", "zero", "drop_path", "custom_gated", "custom_softsign"),
    }
    assert 0 < sum(drawing.refusals for drawing in drawings) < 2 * len(SEEDS)


class Undefined(robustnas.Operation):
    pass


class InPlace(robustnas.Activation):
    def module(self, shape):
        return nn.Mish(inplace=True)


class Flattening(robustnas.Operation):
    def module(self, shape):
        return nn.Flatten()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g: g.apply(Undefined(), 0), "not defined"),
        (lambda g: g.apply("swish", 0), "not defined"),
        (lambda g: g.apply(InPlace(), 0), "overwrites its input"),
        (lambda g: g.apply(Flattening(), 0), "N×C×H×W"),
        (lambda g: g.apply(Softsign(), 0, 0), "one shape an input"),
        (lambda g: g.apply(Gated(), 0), "need a name"),
        (lambda g: g.add([0, g.average_to(0, 1)]), "4×6×6 and 4×1×1"),
        (lambda g: g.add([]), "none"),
        (lambda g: g.concat([0, g.pool(0, "max_pool", 3, 2)]), "one H×W"),
        (lambda g: g.multiply(0, g.conv(0, "a", 2)), "equal, or 1"),
        (lambda g: g.split(0, 3), "Cannot split"),
        (lambda g: g.split(0, [5, -1]), "no part of"),
        (lambda g: g.conv(0, "a", 6, groups=3), "groups must divide"),
        (lambda g: g.conv(0, "a", 0), "1 or more"),
        (lambda g: g.conv(0, "a", 2.5), "whole number"),
        (lambda g: g.conv(0, "a", 4, 7, padding=0), "does not fit"),
        (lambda g: g.conv(0, "a", 4, 3, shifted=True), "only a 1×1"),
        (lambda g: g.conv(0, "a", 4, 1, padding=1), "miss the image"),
        (lambda g: g.conv(g.conv(0, "a", 4), "a", 4, stride=2), "already has the name"),
        (lambda g: g.pool(0, "min_pool", 3), "Unknown pool"),
        (lambda g: g.pool(0, "avg_pool", 3, 0), "1 or more"),
        (lambda g: g.relu(7), "not a layer"),
        (lambda g: g.finish(g.conv(0, "a", 4)), "C×1×1"),
    ],
)
def test_bad_arguments_are_refused_when_the_graph_is_built(build, cause):
    with pytest.raises(UsageError, match=cause):
        build(GraphBuilder((4, 6, 6)))


def test_outside_operations_keep_their_settings_and_never_pass_for_ours():
    @dataclass(frozen=True)
    class ReLU(robustnas.Activation):
        slope: float

        def module(self, shape):
            return nn.LeakyReLU(self.slope)

    graph = GraphBuilder((1, 1, 1))
    model = Network(graph.finish(graph.concat([graph.apply(ReLU(slope), 0) for slope in (0.5, 0.25)])))
    images = -torch.ones(1, 1, 1, 1)
    assert fastest(model.eval(), images)(images).tolist() == [[-0.5, -0.25]]


def test_a_swapped_activation_gets_no_shortcut():
    model = robustnas.build("small-resnet", channels=4).eval()
    model.silu = nn.Tanh()
    assert fastest(model, torch.rand(1, 3, 32, 32)) is model
