import copy

import pytest
import torch
from torch import nn

import robustnas
from robustnas.core.isolation import seeded
from robustnas.networks.backends import training_passes
from tests.networks.samples import assert_close_in_norm, needs_kernels

IMAGES = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Viewing(nn.Module):
    """Channels-last weights would break its `view`."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
        self.head = nn.Linear(144, 5)

    def forward(self, images):
        return self.head(self.features(images).view(len(images), -1))


def ours():
    return robustnas.build("small-resnet", image_shape=(3, 8, 8), channels=4).train()


@pytest.mark.parametrize("low_precision", [False, True])
@pytest.mark.parametrize("make", [ours, Viewing])
def test_both_passes_follow_the_weights(make, low_precision):
    with seeded(0):
        network = make()
    passes, tolerance = training_passes(network, IMAGES, low_precision), 0.05 if low_precision else 1e-4
    assert low_precision or passes.path.endswith("float32")
    for change in (lambda p: p.data.mul_(1.5), lambda p: setattr(p, "data", -p.data)):  # in place, then moved
        for parameter in network.parameters():
            change(parameter)
        plain = copy.deepcopy(network)
        with passes.frozen() as classifier:
            assert_close_in_norm(classifier(IMAGES), plain.eval()(IMAGES), tolerance)
        logits = passes.model(IMAGES)
        assert logits.dtype == torch.float32
        assert_close_in_norm(logits, plain.train()(IMAGES), tolerance)


@needs_kernels
def test_the_path_says_what_runs(monkeypatch):
    assert training_passes(ours(), IMAGES, False).path.startswith("kernels, ")
    hooked = ours()
    hooked.register_forward_hook(lambda *_: None)
    assert training_passes(hooked, IMAGES, False).path == "PyTorch, cpu, float32"
    monkeypatch.setenv("ROBUSTNAS_NATIVE", "0")
    assert training_passes(ours(), IMAGES, False).path == "PyTorch, cpu, float32"


@needs_kernels
@pytest.mark.skipif(not torch.cpu._init_amx(), reason="needs AMX")
def test_amx_trains_in_low_precision_only(monkeypatch):
    monkeypatch.delenv("ROBUSTNAS_NATIVE", raising=False)
    assert training_passes(ours(), IMAGES, True).path == "kernels, AMX, bfloat16"
    assert training_passes(ours(), IMAGES, False).path == "kernels, AVX-512, float32"
