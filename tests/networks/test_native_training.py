import copy

import numpy as np
import pytest
import torch

from robustnas.core.devices import torch_threads
from robustnas.core.isolation import seeded
from robustnas.models.architectures import resolve_arch
from robustnas.networks.native import passes
from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import Network
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.supernet import Supernet
from tests.networks.comparisons import fill_with_nan
from tests.networks.samples import SPECS, assert_close_in_norm, needs_kernels, random_network
from tests.support import patterned

pytestmark = needs_kernels


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def assert_trains_like_pytorch(fast, images, threads=1):
    """Two passes are open at once, as in TRADES."""
    model = fast.network.train()
    model.zero_grad()
    exact, outputs = copy.deepcopy(model).double(), []
    for network, x, count in ((fast, images, threads), (exact, images.double(), 1)):
        with torch_threads(count), seeded(0):
            logits = torch.cat([network(x), network(x[1:].flip(3))])
            (logits * torch.linspace(-1, 2, logits.numel()).sin().view_as(logits)).sum().backward()
        outputs.append(logits)
    assert "_Function" in type(outputs[0].grad_fn.next_functions[0][0]).__name__
    assert_close_in_norm(*outputs, 1e-4)
    assert [p.grad is None for p in model.parameters()] == [p.grad is None for p in exact.parameters()]
    gradients = ([p.grad for p in network.parameters() if p.grad is not None] for network in (model, exact))
    found, expected = gradients
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= 1e-2 * theirs.norm() + 1e-4 * flat(expected).norm()
    for ours, theirs in zip(model.buffers(), exact.buffers(), strict=True):
        torch.testing.assert_close(ours.to(theirs), theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("seed", range(6))
def test_logits_gradients_and_statistics_equal_pytorch(spec, seed):
    model, images = random_network(spec, seed, count=11)
    assert_trains_like_pytorch(NativeTraining(model), images)


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_share_the_batch(openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(passes, "thread_launcher", lambda: None)
    model, images = random_network(SPECS[-1], 0, count=11)
    assert_trains_like_pytorch(NativeTraining(model), images, threads=3)


def test_supernet_paths_share_weights_and_dirty_memory():
    supernet = Supernet(SPACES.create("darts:shared_inputs=true"), Skeleton(4, (3, 8, 8), 3, 4), seed=0)
    fast, rng = NativeTraining(supernet), np.random.default_rng(0)
    for _ in range(3):
        supernet.sample_path(rng)
        assert_trains_like_pytorch(fast, patterned(8)[0])
        fill_with_nan(fast.memory)


def test_drop_path_and_the_auxiliary_head_equal_pytorch():
    skeleton = Skeleton(4, (3, 32, 32), 3, 2, auxiliary=True)
    model = Network(SPACES.create("darts").graph(resolve_arch("darts_v2"), skeleton)).train()
    model.drop_path, images = 0.3, torch.rand(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    results = []
    for runner in (NativeTraining(model), model):
        with seeded(0):
            logits = torch.cat(runner(images, with_auxiliary=True), dim=1)
        gradients = torch.autograd.grad(logits.sin().sum(), list(model.parameters()))
        results.append((logits, flat(gradients)))
    for ours, theirs in zip(*results, strict=True):
        assert not torch.equal(ours, theirs)
        assert_close_in_norm(ours, theirs, 1e-2)


def test_a_pytorch_pass_may_still_be_open():
    model, images = random_network("nb201", 0, count=8)
    difference = model.train()(images) - NativeTraining(model)(images)
    difference.sum().backward()
    assert difference.abs().max() < 1e-4
