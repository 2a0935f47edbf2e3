import copy

import pytest
import torch
from torch import nn

import robustnas
from robustnas.core.devices import torch_threads
from robustnas.networks.folded import FoldedNetwork
from robustnas.networks.frozen import fastest
from robustnas.networks.native.engine import NativeNetwork
from tests.networks.samples import SPECS, assert_close_in_norm, needs_kernels, random_network
from tests.support import CELL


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
