import copy

import numpy as np
import pytest
import torch
from torch import nn

import robustnas
from robustnas.core.borrowing import seeded
from robustnas.core.devices import torch_threads
from robustnas.networks.folded import FoldedNetwork
from robustnas.networks.frozen import fastest
from robustnas.networks.native.engine import NativeNetwork, native_available
from robustnas.spaces.base import SPACES
from tests.support import CELL

needs_kernels = pytest.mark.skipif(not native_available(), reason="the C kernels are not built")
SPECS = [
    "darts:shared_inputs=true",
    "darts:nodes=3:ops=none+skip_connect+sep_conv_7x7+conv_7x1_1x7+max_pool_3x3+dil_conv_5x5",
    "nb201",
    "wrn:cell=true:depths=1+2:widths=1+3",
]


def random_network(spec, seed):
    """Odd shapes, widths that are no multiple of eight, and BN that is far from an identity."""
    rng, space = np.random.default_rng(seed), SPACES.create(spec)
    shape = int(rng.choice([1, 3, 9])), int(rng.integers(1, 24)), int(rng.integers(2, 24))
    while True:
        size = {"cells": int(rng.integers(1, 5)), "channels": int(rng.integers(2, 14))}
        stem = str(rng.choice(["cifar", "imagenet"]))
        model = robustnas.build(
            space.decode(space.sample(rng)), classes=11, image_shape=shape, stem=stem, **size
        )
        if model.graph.connected:
            break
    with seeded(seed), torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                for tensor in (module.weight, module.running_var):
                    tensor.uniform_(0.5, 1.5)
                for tensor in (module.bias, module.running_mean):
                    tensor.normal_(0, 0.2)
        model.normalise_with([0.4] * shape[0], [0.3] * shape[0])
        return model.eval(), torch.rand(3, *shape)


def assert_close_in_norm(actual, expected, tolerance):
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("engine", [FoldedNetwork, pytest.param(NativeNetwork, marks=needs_kernels)])
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("seed", range(8))
def test_logits_and_input_gradients_equal_pytorch(engine, spec, seed):
    model, images = random_network(spec, seed)
    fast, exact, images = engine(model), copy.deepcopy(model).double(), images.requires_grad_()
    weights = torch.linspace(-1, 2, 33).view(3, 11)
    expected = exact(images.double())
    gradient = torch.autograd.grad((expected * weights).sum(), images)[0]
    for _ in range(2):  # buffers are reused
        logits = fast(images)
        assert_close_in_norm(logits, expected, 1e-5)
        assert_close_in_norm(
            torch.autograd.grad((logits * weights).sum(), images)[0], gradient.double(), 1e-3
        )


@needs_kernels
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("seed", range(4))
def test_probed_gradients_of_every_parameter_equal_pytorch(spec, seed):
    model, images = random_network(spec, seed)
    labels, names = torch.tensor([0, 4, 10]), tuple(name for name, _ in model.named_parameters())
    loss = nn.functional.cross_entropy(model(images), labels, reduction="sum")
    exact = dict(
        zip(names, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True), strict=True)
    )
    for probed in (names, tuple(name for name in names if exact[name].ndim > 1)):  # BN apart, then folded
        expected = torch.cat([exact[name].flatten()[:50] for name in probed]).double()
        assert_close_in_norm(
            NativeNetwork(model, probed, 50).probed_gradients(images, labels), expected, 1e-3
        )


@needs_kernels
def test_threads_do_not_change_the_result():
    model, images = random_network("darts", 0)
    alone = NativeNetwork(model)(images)
    with torch_threads(3):
        assert torch.equal(NativeNetwork(model)(images), alone)


@needs_kernels
def test_nan_is_not_hidden():
    model, images = random_network("darts", 1)
    images[1] = torch.nan
    assert NativeNetwork(model)(images).isnan().any(dim=1).tolist() == [False, True, False]


def test_a_changed_network_gets_no_shortcut(monkeypatch):
    images = torch.rand(1, 3, 32, 32)
    hooked, swapped, plain = (robustnas.build(CELL, cells=1).eval() for _ in range(3))
    hooked.classifier.register_forward_hook(lambda *_: None)
    swapped.classifier = nn.Linear(64, 3)
    assert fastest(hooked, images) is hooked
    assert fastest(swapped, images) is swapped
    assert isinstance(fastest(plain, images[..., :20]), FoldedNetwork)
    monkeypatch.setenv("ROBUSTNAS_NATIVE", "0")
    assert isinstance(fastest(plain, images), FoldedNetwork)
