"""Drawn networks, and their passes on the kernels beside PyTorch's."""

import copy
import functools
import itertools

import numpy as np
import torch
from torch import nn

import robustnas
from robustnas.core.isolation import seeded
from robustnas.networks.native.engine import NativeNetwork
from robustnas.networks.native.lowerings import compilable
from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import Network
from tests.networks.random_graphs import Drawing

WIDE = "Residual(stem=2, depths=[1, 1, 1], widths=[16, 35, 52], se=1)"
SEPARABLE = "Residual(stem=3, depths=[1, 1], widths=[7, 20], block='depthwise', activation='gelu', head=3)"


@functools.cache
def graphs():
    drawn = (Drawing(seed).finished() for seed in itertools.count(1000))
    whole = [robustnas.build(arch, image_shape=(3, 13, 18)).graph for arch in (WIDE, SEPARABLE)]
    return [*whole, *itertools.islice(filter(compilable, drawn), 60)]


def networks(chosen):
    for seed, graph in enumerate(chosen):
        with seeded(seed), torch.no_grad():
            model = Network(graph)
            for module in model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    for tensor in (*module.parameters(), module.running_mean, module.running_var):
                        tensor.uniform_(0.5, 1.5)
            channels = graph.layers[0].shape[0]
            model.normalise_with(np.linspace(0.3, 0.6, channels), np.linspace(0.2, 0.4, channels))
            images = torch.rand(5, *graph.layers[0].shape)
        if seed % 2:
            model.use_channels_last()
        yield model, images


def figures(runner, images, wanted):
    logits = runner(images)
    weights = torch.linspace(-1, 2, logits.numel()).sin().view_as(logits)
    gradients = torch.autograd.grad((logits * weights).sum(), wanted, materialize_grads=True)
    return logits, torch.cat([gradient.flatten() for gradient in gradients])


def fill_with_nan(memory):
    for block in itertools.chain(*memory.spares.values()):
        block.fill(np.nan)


def assert_equals_pytorch(model, images, low_precision, tolerance):
    exact, probe = copy.deepcopy(model).double().eval(), images.clone().requires_grad_()
    expected = figures(lambda x: exact(x.double()), probe, [probe])
    expected += figures(exact.train(), images.double(), list(exact.parameters()))
    trainer, statistics = NativeTraining(model.train(), low_precision), copy.deepcopy(model.state_dict())
    for _ in range(2):  # the second time, in memory full of NaN
        model.load_state_dict(statistics)
        classifier = NativeNetwork(model, low_precision=low_precision, winograd=True, memory=trainer.memory)
        found = figures(classifier, probe, [probe]) + figures(trainer, images, list(model.parameters()))
        assert "_Function" in type(found[2].grad_fn).__name__
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-5
        assert torch.equal(classifier(images), found[0])
        del classifier, found, ours
        fill_with_nan(trainer.memory)
