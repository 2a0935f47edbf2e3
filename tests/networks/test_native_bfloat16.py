"""Every instruction set's bfloat16 products against PyTorch. The sanitizers run these tests too."""

import pytest
import torch

import robustnas
from robustnas.core.isolation import seeded
from robustnas.networks.native.engine import NativeNetwork
from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import Network
from tests.networks.comparisons import assert_equals_pytorch, fill_with_nan, graphs, networks
from tests.networks.samples import needs_kernels

pytestmark = [needs_kernels, pytest.mark.usefixtures("bfloat16_target")]


def test_drawn_graphs():
    # Rounding may move a maximum or a ReLU's edge, and BN of nearly equal values magnifies it.
    smooth = [g for g in graphs()[2:] if not {"max_pool", "relu", "norm"} & {each.kind for each in g.layers}]
    assert len(smooth) > 8
    for model, images in networks(graphs()[:2] + smooth):
        assert_equals_pytorch(model, images, low_precision=True, tolerance=0.04)
        rounded = NativeNetwork(model, low_precision=True)(images)
        assert not torch.equal(rounded, NativeNetwork(model)(images))


@pytest.mark.parametrize(
    "shape, outputs, kernel, stride",
    [
        ((16, 24, 25), 16, 3, 1),  # more strips than are taken at once
        ((28, 5, 7), 52, 3, 1),
        ((52, 9, 19), 35, 3, 2),
        ((34, 4, 4), 33, 3, 1),  # runs whose last piece overlaps
        ((40, 7, 5), 24, 1, 2),
        ((9, 6, 6), 20, 5, 3),
        ((64, 1, 1), 10, 1, 1),
    ],
)
def test_small_whole_numbers_are_exact(shape, outputs, kernel, stride):
    """bfloat16 holds every whole number up to 256."""
    builder = robustnas.GraphBuilder(shape)
    source = builder.relu(0)  # a first convolution would take another layout
    twins = [builder.conv(source, name, outputs, kernel, stride, bias=True) for name in ("one", "other")]
    head = builder.conv(builder.add(twins), "head", 3, builder.shape(twins[0])[1:], padding=0)
    model = Network(builder.finish(head))
    with seeded(0), torch.no_grad():
        for parameter in model.parameters():
            parameter.random_(-1, 2)
        images = torch.randint(1, 3, (3, *shape)).float()
        slopes = torch.randint_like(model(images), -2, 3)

    def passes(classifier, trainer):
        probe = images.clone().requires_grad_()
        logits = classifier(probe)
        by_image = torch.autograd.grad(logits, probe, slopes)
        return logits, *by_image, *torch.autograd.grad(trainer(images), model.parameters(), slopes)

    trainer = NativeTraining(model.train(), low_precision=True)
    for _ in range(2):  # the second time, in memory full of NaN
        found = passes(NativeNetwork(model, low_precision=True, memory=trainer.memory), trainer)
        torch.testing.assert_close(found, passes(model, model), rtol=0, atol=0)
        del found
        assert trainer.memory.spares
        fill_with_nan(trainer.memory)
