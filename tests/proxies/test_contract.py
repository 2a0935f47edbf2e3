"""What every registered proxy must do."""

import copy
import math
import random

import numpy as np
import pytest
import torch

import robustnas
from robustnas.proxies.base import PROXIES, Subject
from robustnas.proxies.scoring import score_all
from tests.oracles.nb201 import plain_nb201
from tests.support import CELL, DISCONNECTED, TINY, patterned, same_weights

pytestmark = pytest.mark.filterwarnings("ignore:az-nas ranks")
IMAGES, LABELS = patterned(64)
NAMES = [name + ":repeats=2" * ("repeats" in PROXIES.lookup(name).model_fields) for name in PROXIES.names()]


def ours(arch=CELL):
    return robustnas.build(arch, image_shape=(3, 8, 8), **TINY)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("make", [ours, lambda: plain_nb201(CELL, 1, 4)], ids=["ours", "plain"])
def test_finite_repeatable_and_harmless(name, make):
    model = make()
    next(model.parameters()).requires_grad_(False)
    before, states = (
        copy.deepcopy(model),
        (torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()),
    )
    value = robustnas.score(model, IMAGES, LABELS, name)
    with torch.no_grad():
        assert robustnas.score(model, IMAGES, LABELS, name) == value
    assert isinstance(value, float)
    assert math.isfinite(value)
    assert same_weights(model, before)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert [(p.requires_grad, p.grad) for p in model.parameters()] == [
        (p.requires_grad, None) for p in before.parameters()
    ]
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1:] == (np.random.get_state()[1].tolist(), random.getstate())


def test_a_disconnected_cell_fails_under_every_proxy():
    scores = score_all(
        Subject(ours(DISCONNECTED), IMAGES, LABELS), {name: PROXIES.create(name) for name in NAMES}
    )
    assert not scores.values
    assert all("disconnected" in scores.failures[name] for name in NAMES)


def test_sharing_passes_changes_no_score():
    together = score_all(Subject(ours(), IMAGES, LABELS), {name: PROXIES.create(name) for name in NAMES})
    assert not together.failures
    assert together.values == pytest.approx(
        {n: robustnas.score(ours(), IMAGES, LABELS, n) for n in together.values}, rel=1e-4
    )


def test_six_proxies_share_one_forward_pass():
    model, calls = plain_nb201(CELL, 1, 4), []
    model.register_forward_hook(lambda *_: calls.append(1))
    names = ("grad_norm", "snip", "fisher", "nasi", "naswot", "jacob_cov")
    assert (
        len(score_all(Subject(model, IMAGES, LABELS), {name: PROXIES.create(name) for name in names}).values)
        == 6
    )
    assert len(calls) == 1
