"""Every instruction set against PyTorch, on drawn graphs. The sanitizers run these tests too."""

import pytest
import torch
from torch import nn

import robustnas
from robustnas.networks.frozen import frozen
from robustnas.networks.native.abi import Op
from robustnas.networks.native.compiler import Mode, Probe
from robustnas.networks.native.engine import NativeNetwork
from robustnas.networks.native.loading import arithmetic
from robustnas.networks.native.passes import Memory
from robustnas.networks.native.program import Program
from robustnas.networks.network import Network
from tests.networks.comparisons import assert_equals_pytorch, graphs, networks
from tests.networks.samples import assert_close_in_norm, needs_kernels

pytestmark = [needs_kernels, pytest.mark.usefixtures("target")]


def test_float32():
    for model, images in networks(graphs()):
        assert_equals_pytorch(model, images, low_precision=False, tolerance=1e-3)


@pytest.mark.parametrize(
    "shape, outputs", [((9, 4, 4), 8), ((9, 3, 3), 35), ((20, 7, 10), 9), ((52, 6, 15), 25)]
)
def test_winograd_on_partial_tiles_and_planes_with_bias_and_addend(shape, outputs):
    builder = robustnas.GraphBuilder(shape)
    first = builder.conv(0, "first", outputs, 3, bias=True)
    second = builder.conv(builder.silu(builder.norm(first, "norm")), "second", outputs, 3, bias=True)
    graph = builder.finish(builder.classifier(builder.add([first, second]), "head", 5, side=3))
    assert list(Program(graph, Mode(arithmetic(), winograd=True)).forward["op"]).count(Op.WINOGRAD) == 2
    for model, images in networks([graph, graph]):
        assert_equals_pytorch(model, images, low_precision=False, tolerance=2e-5)


def test_scores_and_final_figures_use_direct_products():
    model = Network(graphs()[0])
    images = torch.rand(2, *model.graph.layers[0].shape, generator=torch.Generator().manual_seed(0))
    with frozen(model, images) as judged:
        assert torch.equal(judged(images), NativeNetwork(model, winograd=False)(images))
        assert not torch.equal(judged(images), NativeNetwork(model, winograd=True)(images))


def test_probes():
    for model, images in networks(graphs()[:12]):
        labels, named = torch.tensor([0, 1, 2, 3, 4]), dict(model.eval().named_parameters())
        loss = nn.functional.cross_entropy(model(images), labels, reduction="sum")
        gradients = torch.autograd.grad(loss, list(named.values()), materialize_grads=True)
        found = NativeNetwork(model, tuple(named), 50, memory=Memory()).probed_gradients(images, labels)
        assert_close_in_norm(found, torch.cat([each.flatten()[:50] for each in gradients]).double(), 1e-3)


@pytest.mark.parametrize("name", ["silu", "gelu", "sigmoid"])
def test_activations_over_their_whole_range(name):
    values = torch.cat([torch.linspace(-12, 12, 400), torch.tensor([-1e30, -200, -87.5, 0, 87.5, 200, 1e30])])
    builder = robustnas.GraphBuilder((len(values), 1, 1))
    model = Network(builder.finish(getattr(builder, name)(0)))
    x, exact = values.view(1, -1, 1, 1).requires_grad_(), values.double().requires_grad_()
    ours, theirs = NativeNetwork(model)(x).flatten(), getattr(nn.functional, name)(exact)
    torch.testing.assert_close(ours, theirs.float(), rtol=1e-6, atol=1e-6)
    slopes = (
        torch.autograd.grad(ours.sum(), x)[0].flatten(),
        torch.autograd.grad(theirs.sum(), exact)[0].float(),
    )
    torch.testing.assert_close(*slopes, rtol=1e-6, atol=2e-6)
    assert NativeNetwork(model)(torch.full_like(x, torch.nan)).isnan().all()


def test_these_graphs_reach_every_kernel():
    reached = set()
    for graph in graphs():
        probe = Probe(graph.layers[graph.output].name, 0, 0, 0)
        training = Mode(arithmetic(), training=True, drop_path=True, winograd=True)
        for mode in (Mode(arithmetic(), probes=(probe,)), training):
            program = Program(graph, mode)
            reached |= {*program.forward["op"], *program.backward["op"]}
    assert reached == set(Op)
