"""Random networks on which to compare the fast paths with PyTorch."""

import os
import platform
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import robustnas
from robustnas.core.isolation import seeded
from robustnas.networks.native.library import native_available
from robustnas.spaces.base import SPACES

# Judged without our own code, so that a broken build fails the tests rather than skipping them.
EXPECTS_KERNELS = (
    shutil.which("cc") is not None
    and os.environ.get("ROBUSTNAS_NATIVE") != "0"
    and (platform.machine() != "x86_64" or torch.cpu._is_avx2_supported())
)
needs_kernels = pytest.mark.skipif(not native_available(), reason="the C kernels are not built")
SPECS = [
    "darts:shared_inputs=true",
    "darts:nodes=3:ops=none+skip_connect+sep_conv_7x7+conv_7x1_1x7+max_pool_3x3+dil_conv_5x5",
    "nb201",
    "wrn:cell=true:depths=1+2:widths=1+3",
    "residual:depths=1+2:widths=4+12+20:stages=2+3:pools=1+2",
]


def random_network(spec, seed, count=3):
    """Odd shapes, widths that are no multiple of eight, and BN that is far from an identity."""
    rng, space = np.random.default_rng(seed), SPACES.create(spec)
    shape = int(rng.choice([1, 3, 9])), int(rng.integers(1, 24)), int(rng.integers(2, 24))
    while True:
        size = {"cells": int(rng.integers(1, 5)), "channels": int(rng.integers(2, 14))}
        stem = str(rng.choice(["cifar", "imagenet"]))
        model = robustnas.build(
            space.decode(space.sample(rng)), classes=11, image_shape=shape, stem=stem, **size
        )
        if model.graph.connected:
            break
    with seeded(seed), torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                for tensor in (module.weight, module.running_var):
                    tensor.uniform_(0.5, 1.5)
                for tensor in (module.bias, module.running_mean):
                    tensor.normal_(0, 0.2)
        model.normalise_with([0.4] * shape[0], [0.3] * shape[0])
        return model.eval(), torch.rand(count, *shape)


def assert_close_in_norm(actual, expected, tolerance):
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()
