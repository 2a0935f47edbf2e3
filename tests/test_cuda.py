"""The GPU paths, against the CPU's results."""

import copy

import pytest
import torch

import robustnas
from robustnas.attacks.base import ATTACKS, Target
from robustnas.core.isolation import seeded
from robustnas.networks.device_check import CASES, device_warnings, fault_of
from robustnas.networks.frozen import frozen
from tests.networks.random_graphs import Drawing
from tests.support import CELL, SMALL_DARTS, TINY, patterned

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("case", CASES)
def test_each_operation(case):
    assert fault_of(case, torch.device("cuda")) == ()


def test_the_device_draws_no_warning():
    assert device_warnings(torch.device("cuda")) == ()


def test_noise_and_drop_path():
    graph = robustnas.GraphBuilder((1, 1, 1))
    model = robustnas.Network(graph.finish(graph.concat([graph.noise(0), graph.drop_path(0)])))
    model.drop_path = 0.25
    with seeded(0, torch.device("cuda")):
        noisy, dropped = model(torch.ones(20_000, 1, 1, 1, device="cuda")).T
    assert float(noisy.std()) == pytest.approx(1, abs=0.03)
    assert float((dropped == 0).float().mean()) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("seed", range(50))
def test_random_graphs(monkeypatch, seed):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with seeded(seed):
        model = robustnas.Network(Drawing(seed).finished()).eval()
        images = torch.rand(4, *model.graph.layers[0].shape, requires_grad=True)
    expected = torch.autograd.grad(model(images).square().sum(), images)[0]
    with frozen(model.cuda(), images.cuda()) as classifier:
        found = torch.autograd.grad(classifier(images.cuda()).square().sum(), images)[0]
    assert (found - expected).norm() <= 1e-3 * expected.norm() + 1e-6


def test_zcp(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, (images, labels) = robustnas.build("darts_v2", image_shape=(3, 8, 8), **SMALL_DARTS), patterned(58)
    expected = robustnas.score(model, images, labels, "zcp")
    assert robustnas.score(model.cuda(), images, labels, "zcp") == pytest.approx(expected, rel=1e-3)


def test_attacks(classifier):
    model, images, labels = classifier(count=200)
    state = torch.cuda.get_rng_state()
    cpu, gpu = (
        robustnas.evaluate(m, images, labels, suite="comprehensive")
        for m in (model, copy.deepcopy(model).cuda())
    )
    assert gpu.mean == pytest.approx(cpu.mean, abs=0.03)
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_a_training_attack_never_waits_for_the_device():
    model, (images, labels) = (
        robustnas.build(CELL, image_shape=(3, 8, 8), **TINY).cuda(),
        (t.cuda() for t in patterned(8)),
    )
    with frozen(model, images) as classifier:
        torch.cuda.set_sync_debug_mode("error")
        try:
            attacked = ATTACKS.create("pgd-linf").run(Target(classifier, images, labels, "last")).images
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(attacked, images)


def test_training_and_searching(tmp_path, data):
    options = {"data": data, "device": "cuda", **TINY}
    assert (
        robustnas.train(
            CELL, out=tmp_path, recipe="fast:shift=0:batch_size=16", epochs=4, **options
        ).accuracy["clean"]
        > 0.5
    )
    assert robustnas.search(space="nb201", evaluator="supernet", budget=2, epochs=1, **options).best.score > 0
