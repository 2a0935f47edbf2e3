import numpy as np
import pytest
import torch

import robustnas
from robustnas import Skeleton, UsageError
from robustnas.networks.backends import training_passes
from robustnas.reports.diagrams import diagrams_of, stages_of
from robustnas.reports.style import figure_bytes
from robustnas.spaces.base import SPACES
from robustnas.spaces.catalogue import graph_of
from robustnas.spaces.supernet import Supernet
from tests.support import patterned

SPEC = "residual:widths=4+12:depths=1+2:pools=1+3:stems=1+4"
SKELETON = Skeleton(4, (3, 8, 8))


def test_each_path_equals_its_extracted_network_and_trains_only_its_slices():
    space, images = SPACES.create(SPEC), patterned(8)[0]
    supernet = Supernet(space, SKELETON, seed=0)
    training = training_passes(supernet, images, low_precision=False).model
    for seed in range(12):
        arch = space.decode(space.sample(np.random.default_rng(seed)))
        supernet.sample_path(np.random.default_rng(seed))
        network = supernet.extract(arch, [images]).train()
        assert network.graph.params == graph_of(arch, SKELETON).params
        supernet.zero_grad()
        for model in (training, network):
            model(images).square().sum().backward()
        torch.testing.assert_close(training(images), network(images), atol=1e-3, rtol=1e-3)
        shared, own = (
            torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
            for model in (supernet, network)
        )
        assert float(shared.norm()) == pytest.approx(float(own.norm()), rel=1e-2)


def test_a_search_can_use_it(data):
    options = {"attacks": "clean,fgsm", "budget": 3, "epochs": 1, "workers": 1, "data": data}
    found = robustnas.search(space=SPEC, evaluator="supernet", **options)
    assert (found.evaluations, found.failures) == (3, 0)


def test_too_wide_a_space_is_refused():
    with pytest.raises(UsageError, match="Narrow the space"):
        Supernet(SPACES.create("residual"), SKELETON, seed=0)


def test_the_stages_are_drawn_and_add_up():
    graph = graph_of("small-resnet", Skeleton())
    stages = stages_of(graph)
    assert [stage.shape for stage in stages[1:]] == [(16, 16, 16)] * 2 + [(28, 8, 8), (52, 4, 4), (10, 1, 1)]
    assert (stages[1].params, stages[-1].params) == (3 * 16 * 16, 2 * 52 + 4 * 52 * 10 + 10)
    assert sum(stage.macs for stage in stages) == graph.macs
    assert figure_bytes(diagrams_of("small-resnet", Skeleton())["stages"](), "png").startswith(b"\x89PNG")
