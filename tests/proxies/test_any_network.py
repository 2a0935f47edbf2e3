"""Proxies on networks without ReLU, on other people's modules, and as plain functions."""

import math

import pytest
import torch
from torch import nn

import robustnas
from robustnas import Skeleton, UsageError
from robustnas.core.isolation import seeded
from robustnas.proxies.base import PROXIES, Subject
from robustnas.proxies.default import on_one_scale
from robustnas.proxies.scoring import score_all, subject_for
from robustnas.spaces.catalogue import graph_of, tidy_arch
from robustnas.spaces.residual import Residual
from tests.support import patterned, same_weights

IMAGES, LABELS = patterned(64)
FEWER = {"repeats": 2, "n": 2, "batch": 8}
EVERY_PROXY = {
    name: PROXIES.create(name, **{k: v for k, v in FEWER.items() if k in PROXIES.lookup(name).model_fields})
    for name in PROXIES.names()
}


@pytest.mark.parametrize(
    "design",
    [
        Residual(1, (1, 1), (8, 8)),
        Residual(2, (1, 1, 1), (4, 8, 8), "depthwise", "gelu", se=1, head=3),
        Residual(2, (1, 1, 1, 1), (8, 8, 8, 8), "bottleneck", "relu", se=1, head=1, pool=2),
    ],
    ids=lambda design: design.block,
)
def test_every_proxy_scores_residual_networks(design):
    """The last two end in maps of one pixel, which train-mode BN refuses for a single image."""
    model = robustnas.build(str(design), classes=4, image_shape=(3, 8, 8))
    scores = score_all(Subject(model, IMAGES, LABELS), EVERY_PROXY)
    assert scores.failures == {}
    assert {*scores.values, *scores.terms} == set(EVERY_PROXY)


def plain(activation=nn.ReLU):
    with seeded(0):
        return nn.Sequential(nn.Conv2d(3, 6, 3), activation(), nn.Flatten(), nn.Linear(216, 4))


@pytest.mark.parametrize("activation", [nn.SiLU, nn.GELU, nn.Mish, nn.LeakyReLU])
def test_naswot_reads_the_sign_of_any_rectifier(activation):
    values = [robustnas.score(plain(kind), IMAGES, LABELS, "naswot") for kind in (activation, nn.ReLU)]
    assert values[0] == values[1]


class Quirky(nn.Sequential):
    quirk = ""

    def forward(self, images):
        logits = super().forward(images.sub_(0.5) if self.quirk == "in place" else images - 0.5)
        outputs = {"tuple": (logits, images), "dict": {"logits": logits}, "squeeze": logits.squeeze()}
        return outputs.get(self.quirk, logits)


@pytest.mark.parametrize("quirk", ["tuple", "dict", "squeeze", "in place"])
def test_a_model_s_quirks_change_no_score(quirk):
    model, images = Quirky(*plain()), IMAGES.clone()
    expected = score_all(subject_for(model, images, LABELS, 0), EVERY_PROXY)
    model.quirk = quirk
    found = score_all(subject_for(model, images, LABELS, 0), EVERY_PROXY)
    assert found.failures == expected.failures == {}
    assert found.values == pytest.approx(expected.values, rel=1e-4)
    assert torch.equal(images, IMAGES)


def test_a_function_is_a_proxy_and_cannot_harm_the_model():
    def gradient_size(model, images, labels):
        nn.functional.cross_entropy(model(images.mul_(1)), labels).backward()
        return model[0].weight.data.zero_().sum() + model[3].weight.grad.view(-1).norm()

    model, twin = plain(), plain()
    nn.functional.cross_entropy(twin(IMAGES), LABELS).backward()
    assert robustnas.score(model, IMAGES, LABELS, gradient_size) == pytest.approx(twin[3].weight.grad.norm())
    assert same_weights(model, twin)
    assert robustnas.score(model, IMAGES, LABELS, lambda model: len(model)) == 4
    assert robustnas.score(model, IMAGES, LABELS, lambda subject: len(subject.labels)) == 64


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda: 1, UsageError, "must take"),
        (lambda model, images: images, UsageError, "one number"),
        (lambda model: math.nan, robustnas.MeasurementError, "nan"),
    ],
)
def test_a_bad_function_gives_no_score(function, error, cause):
    with pytest.raises(error, match=cause):
        robustnas.score(plain(), IMAGES, LABELS, function)


def test_default_has_one_formula_for_all_baselines_and_for_a_mixture():
    default, baselines = PROXIES.create("default"), ["resnet18", "googlenet", "resnet20"]
    for name in baselines:
        graph = graph_of(name, Skeleton())
        assert default.of_graph(graph) == PROXIES.create("path-capacity").of_graph(graph)
    assert on_one_scale({"default": default}, baselines, Skeleton()) == {"default": default}
    mixed = ["resnet18", tidy_arch("darts_v2")]
    rows = robustnas.score_archs(mixed, workers=1).rows
    assert [row.scores["default"] for row in rows] == pytest.approx([math.log(row.params) for row in rows])
