import numpy as np
import pytest
import torch

import robustnas
from robustnas import Skeleton, UsageError
from robustnas.core.isolation import seeded
from robustnas.reports.diagrams import diagrams_of, stages_of
from robustnas.reports.style import figure_bytes
from robustnas.spaces.base import SPACES
from robustnas.spaces.catalogue import graph_of
from robustnas.spaces.residual import Residual
from robustnas.spaces.supernet import Supernet, leading
from robustnas.strategies.domain import Constraints, Domain
from robustnas.training.learner import Learner
from robustnas.training.paths import SliceLearner
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import load_recipe
from tests.support import patterned

SPEC = "residual:widths=4+12:depths=1+2:pools=1+3:stems=1+4"
SKELETON, CPU = Skeleton(4, (3, 8, 8)), Ranks(torch.device("cpu"))
WIDE = str(Residual(stem=1, depths=(2, 1), widths=(12, 24)))
NARROW = str(Residual(stem=1, depths=(1, 1), widths=(4, 8)))
POOLED = str(Residual(stem=1, pool=3, depths=(1, 1), widths=(4, 4)))


def trained_on(paths, recipe="rapid:cpu_bfloat16=false:cutmix=0:filter_decay=0.1"):
    """The supernet after a step on each list of paths."""
    supernet, (images, labels) = Supernet(SPACES.create(SPEC), SKELETON, seed=0), patterned(16)
    learner = SliceLearner(supernet, load_recipe(recipe), CPU, images, paths.__getitem__)
    for number in range(len(paths)):
        learner.prepare(number, 1000)
        with seeded(number):
            learner.step(images, labels, 0.5, number)
    return supernet


def test_a_path_trains_as_it_would_alone():
    recipe, (images, labels) = "rapid:objective=standard:cutmix=0:filter_decay=0.1", patterned(16)
    alone = Supernet(SPACES.create(SPEC), SKELETON, seed=0).network_for(NARROW)
    learner = Learner(alone, load_recipe(recipe), CPU, images)
    for number in range(3):
        learner.step(images, labels, 0.5, number)
    for name, weight in trained_on([[NARROW]] * 3, recipe).network_for(NARROW).named_parameters():
        torch.testing.assert_close(weight, alone.get_parameter(name))


@pytest.mark.parametrize("later", [[NARROW], [NARROW, POOLED]])
def test_weights_that_no_path_uses_stay_put(later):
    """The wide path leaves momentum behind, which Muon would turn into a full step."""
    before, after = trained_on([[WIDE]]), trained_on([[WIDE], later, later])
    used = [dict(after.network_for(arch).named_parameters()) for arch in later]
    for name, weight in after.named_parameters():
        expected = torch.zeros_like(weight, dtype=torch.bool)
        for own in (each[name] for each in used if name in each):
            leading(expected, own.shape).fill_(True)
        moved = weight != before.get_parameter(name)
        assert not (moved & ~expected).any() and moved.any() == expected.any(), name


@pytest.mark.parametrize("limits", [{"max_params": 64_000}, {"max_macs": 400_000}])
def test_limits_size_the_supernet_and_every_network_within_them_fits(limits):
    space, skeleton = SPACES.create("residual"), Skeleton()
    supernet = Supernet(space, skeleton, 0, **limits)
    assert sum(each.numel() for each in supernet.parameters()) < 60_000_000
    for arch in Domain(space, skeleton, Constraints(**limits)).sample(40, np.random.default_rng(0), set()):
        assert supernet.network_for(arch).graph.params == graph_of(arch, skeleton).params


def test_a_search_can_use_it_and_a_looser_limit_cannot_reuse_it(data, tmp_path):
    options = {"space": SPEC, "attacks": "clean,fgsm", "budget": 3, "workers": 1, "data": data}
    found = robustnas.search(evaluator="supernet", epochs=1, max_params=3000, out=tmp_path, **options)
    assert (found.evaluations, found.failures) == (3, 0)
    with pytest.raises(UsageError, match="within --max-params 3000"):
        robustnas.search(supernet=tmp_path, max_params=9000, **options)


def test_too_wide_a_space_is_refused():
    with pytest.raises(UsageError, match="narrow the space"):
        Supernet(SPACES.create("residual"), SKELETON, seed=0)


def test_the_stages_are_drawn_and_add_up():
    graph = graph_of("small-resnet", Skeleton())
    stages = stages_of(graph)
    assert [stage.shape for stage in stages[1:]] == [(16, 16, 16)] * 2 + [(28, 8, 8), (52, 4, 4), (10, 1, 1)]
    assert (stages[1].params, stages[-1].params) == (3 * 16 * 16, 2 * 52 + 4 * 52 * 10 + 10)
    assert sum(stage.macs for stage in stages) == graph.macs
    assert figure_bytes(diagrams_of("small-resnet", Skeleton())["stages"](), "png").startswith(b"\x89PNG")
