"""The GPU paths, against the CPU's results."""

import copy

import pytest
import torch

import robustnas
from robustnas.attacks.base import ATTACKS, Target
from robustnas.networks.frozen import frozen
from tests.support import CELL, SMALL_DARTS, TINY, patterned

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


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
