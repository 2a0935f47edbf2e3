"""Each proxy against its definition, written out for one small network."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import robustnas
from robustnas.core.isolation import seeded
from robustnas.core.records import log_rank_sums
from robustnas.proxies.base import PROXIES, Subject
from robustnas.proxies.scoring import guarded
from robustnas.spaces.catalogue import tidy_arch
from robustnas.spaces.genotype import parse_genotype
from robustnas.spaces.nb201 import NB201
from tests.oracles.darts import PlainDarts
from tests.oracles.nb201 import plain_nb201
from tests.support import CELL, patterned

IMAGES, LABELS = patterned(50, (3, 4, 4))
IMAGES = IMAGES.double()


@pytest.fixture
def model():
    with seeded(0):
        return nn.Sequential(
            nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.Flatten(), nn.Linear(20, 4)
        ).double()


def score(model, proxy):
    return pytest.approx(robustnas.score(model, IMAGES, LABELS, proxy), rel=1e-5)


def gradients(model, rows=slice(None)):
    return torch.autograd.grad(
        F.cross_entropy(model(IMAGES[rows]), LABELS[rows]), [model[0].weight, model[4].weight]
    )


def test_gradient_sizes(model):
    conv, linear = gradients(model)
    assert score(model, "grad_norm") == float(conv.norm() + linear.norm())
    assert (
        score(model, "snip")
        == ((conv * model[0].weight).abs().sum() + (linear * model[4].weight).abs().sum()).item()
    )
    trace = float(conv.square().sum() + linear.square().sum())
    assert score(model, "nasi") == trace
    assert score(model, "nasi:ceiling=0:penalty=3") == -2 * trace


def test_grasp_by_finite_differences(model):
    moved, direction, step = copy.deepcopy(model), gradients(model), 1e-9
    with torch.no_grad():
        moved[0].weight += step * direction[0]
        moved[4].weight += step * direction[1]
    weights = model[0].weight.detach(), model[4].weight.detach()
    expected = -sum(
        float((w * (b - a) / step).sum())
        for w, a, b in zip(weights, direction, gradients(moved), strict=True)
    )
    assert robustnas.score(model, IMAGES, LABELS, "grasp") == pytest.approx(expected, rel=1e-3)


def test_fisher(model):
    maps = model[0](IMAGES)
    logits = model[1:](maps)
    of_maps, of_logits = torch.autograd.grad(F.cross_entropy(logits, LABELS), [maps, logits])
    conv, linear = (maps * of_maps).sum(dim=(2, 3)), logits * of_logits
    assert (
        score(model, "fisher")
        == (27 * conv.square().mean(0).sum() + 20 * linear.square().mean(0).sum()).item() / 2
    )


def test_synflow(model):
    conv, bias, linear = model[0].weight.abs().sum(dim=(1, 2, 3)), model[0].bias.abs(), model[4].weight.abs()
    outgoing = linear.view(4, 5, 4).sum(dim=(0, 2))
    assert score(model, "synflow") == (outgoing * (2 * conv + bias)).sum().item()


def test_jacob_cov(model):
    images = IMAGES[:12].clone().requires_grad_()
    values = (
        np.linalg.eigvalsh(np.corrcoef(torch.autograd.grad(model(images).sum(), images)[0].flatten(1))) + 1e-5
    )
    assert score(model, "jacob_cov:batch=12") == -(np.log(values) + 1 / values).sum()


def test_naswot_and_swap(model):
    on = (model[:3](IMAGES[:4]) > 0).flatten(1)
    assert (
        score(model, "naswot:batch=4") == np.linalg.slogdet((on[:, None] == on[None]).sum(dim=2).numpy())[1]
    )
    redrawn = copy.deepcopy(model)
    with seeded(0):
        nn.init.normal_(redrawn[0].weight)
    patterns = {tuple(unit.tolist()) for unit in (redrawn[:3](IMAGES[:4]) > 0).flatten(1).T}
    assert score(model, "swap:batch=4:repeats=1") == len(patterns)


def test_per_image_gradients(model):
    each = [gradients(model, slice(n, n + 1)) for n in range(50)]
    assert score(model, "gradsign") == sum(
        float(sum(g[layer].sign() for g in each).abs().sum()) for layer in (0, 1)
    )
    probed = np.array([np.concatenate([g.flatten()[:50] for g in pair]) for pair in each])
    mgm = (
        sum((probed[k] - probed[:25].mean(0)) @ (probed[k + 25] - probed[25:].mean(0)) for k in range(25))
        / 2500
    )
    assert score(model, "mgm") == mgm
    assert score(model, "neg-mgm") == -mgm


def test_zico(model):
    pairs = zip(gradients(model, slice(25)), gradients(model, slice(25, 50)), strict=True)
    assert score(model, "zico") == sum(
        math.log(((a.abs() + b.abs()) / (a - b).abs()).nansum()) for a, b in pairs
    )


def test_meco():
    with seeded(0):
        model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Flatten(), nn.Linear(48, 4)).double()
    assert (
        score(model, "meco")
        == np.linalg.eigvalsh(np.corrcoef(model[0](IMAGES[:1])[0].detach().flatten(1)))[0]
    )


def test_zen(model):
    twin = copy.deepcopy(model)
    with seeded(0), torch.no_grad():
        nn.init.normal_(twin[0].weight), nn.init.normal_(twin[4].weight), twin[0].bias.zero_()
        x, noise = torch.empty(2, 16, 3, 4, 4).double().normal_()
        change = (twin[:3](x) - twin[:3](x + 0.01 * noise)).abs().sum() / 16
    assert score(model, "zen:repeats=1") == math.log(change) + math.log(twin[1].running_var.mean()) / 2


def test_croze():
    with seeded(0):
        model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten()).double()
    x, y, cos = IMAGES[:8].clone().requires_grad_(), LABELS[:8], lambda a, b: F.cosine_similarity(a, b, dim=0)

    def loss(images, weight):
        return F.cross_entropy(F.conv2d(images, weight).mean(dim=(2, 3)), y)

    weight = model[0].weight.abs()
    (gradient,) = torch.autograd.grad(loss(x, weight), weight)
    twin = weight + 2 * weight.norm() * gradient / gradient.norm()
    direction, carried = torch.autograd.grad(loss(x, twin), [x, twin])
    moved = (x - 0.01 * direction.sign()).clamp(0, 1)
    total = carried + torch.autograd.grad(loss(moved, twin), twin)[0]
    features = 1 + cos(F.conv2d(x, weight), F.conv2d(moved, twin))
    assert (
        score(model, "croze")
        == ((1 + cos(weight, twin)).sum() * cos(gradient, total).abs().sum() * features.sum()).item()
    )


def test_az_nas_vetoes_an_identity_cell():
    identity, proxy = NB201().decode((0, 0, 0, 1, 0, 0)), PROXIES.create("az-nas:batch=8")
    models = (robustnas.build(arch, image_shape=(3, 8, 8), cells=2, channels=4) for arch in (CELL, identity))
    real, idle = (guarded(Subject(model, *patterned(1)), proxy.terms) for model in models)
    assert set(real) - set(idle) == {"trainability"}
    assert (
        real["trainability"]
        < 0
        < real["expressivity"]
        <= 2 * math.log(4) + 3 * math.log(8) + 3 * math.log(16)
    )
    assert log_rank_sums([{"a": 2, "b": 1}, {"a": 1}]) == pytest.approx([0, 2 * math.log(0.5)])


def test_path_capacity_by_hand():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3))
            self.head = nn.Linear(48, 4)

        def forward(self, x):
            return self.head((self.branch(x) + F.avg_pool2d(x, 3, 1, 1)).flatten(1))

    capacity = math.sqrt(81) * 0.5 ** (1 / 3) + math.sqrt(192)
    assert score(Residual().double(), "path-capacity") == math.log(capacity) + 0.065 * math.log(
        0.75
    ) + 0.007 * math.log(0.505)


def test_smooth_compute_by_hand():
    layers = [
        nn.Conv2d(3, 5, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Conv2d(5, 2, 1),
        nn.SiLU(),
    ]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4))
    macs = 16 * 27 * 5 + 4 * 5 * 2 + 8 * 4
    expected = math.log(macs) - 1.1 / 2 + 0.3 * math.log(16)
    assert robustnas.score(model, *patterned(2, (3, 8, 8)), "smooth-compute") == pytest.approx(expected)


@pytest.mark.parametrize("proxy", ["default", "path-capacity", "smooth-compute", "params", "macs"])
def test_wiring_read_from_a_plain_module_gives_the_graph_s_score(proxy):
    images, labels = patterned(2, (3, 32, 32))
    arch = CELL.replace("none", "skip_connect")
    pairs = [
        (arch, plain_nb201(arch, 3, 4)),
        ("darts_v2", PlainDarts(parse_genotype(tidy_arch("darts_v2")), 3, 4)),
    ]
    for name, plain in pairs:
        expected = robustnas.score(robustnas.build(name, cells=3, channels=4), images, labels, proxy)
        assert robustnas.score(plain, images, labels, proxy) == pytest.approx(expected)
