import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import robustnas
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of, tidy_arch
from robustnas.spaces.genotype import parse_genotype
from tests.oracles.darts import PlainDarts
from tests.oracles.nb201 import plain_nb201
from tests.support import CELL, DEAD_BRANCH, DISCONNECTED, same_weights

WITH_NONE = (
    "Genotype(normal=[('none', 0), ('none', 1), ('sep_conv_3x3', 2), ('skip_connect', 1)], "
    "normal_concat=[3, 1, 2, 3], "
    "reduce=[('none', 0), ('dil_conv_5x5', 1)], reduce_concat=[2])"
)
WRN_WITH_CELL = "WRN(depths=[1, 2, 1], widths=[1, 2, 1], cell=[('sep_conv_3x3', 0), ('skip_connect', 1)])"


@pytest.mark.parametrize(
    ("arch", "skeleton", "params"),
    [
        ("darts_v2", Skeleton(), 3_349_342),
        ("darts_v2", Skeleton(classes=100), 3_401_272),
        ("darts_v2", Skeleton(auxiliary=True), 3_349_342 + 476_426),
        ("darts_v2", Skeleton(cells=8, channels=16), 246_106),
        ("darts_v2", Skeleton(1000, (3, 224, 224)), 4_718_752),
        (CELL, Skeleton(), 73_306 + 28_000 + 2 * 243_040),
        ("wrn-28-10", Skeleton(), 36_479_194),
        ("WRN_34_10", Skeleton(), 46_160_474),
        ("ResNet-18", Skeleton(), 11_173_962),
        ("densenet121", Skeleton(), 6_956_298),
        ("vgg19", Skeleton(), 20_040_522),
        ("mobilenetv2", Skeleton(), 2_296_922),
        ("googlenet", Skeleton(), 6_166_250),
    ],
)
def test_published_parameter_counts(arch, skeleton, params):
    assert cost_of(tidy_arch(arch), skeleton).params == params


def test_every_published_genotype(inputs):
    for name, record in json.loads((inputs / "genotypes.json").read_text())["genotypes"].items():
        assert cost_of(tidy_arch(name), Skeleton())[:2] == (record["params"], record["macs"])
        assert cost_of(tidy_arch(name), Skeleton(cells=8, channels=16)).params == record["params_8cells_16ch"]


@pytest.mark.parametrize("arch", ["darts_v2", "amoebanet", "nasnet", WITH_NONE])
def test_darts_equals_the_plain_network(arch):
    ours, images = robustnas.build(arch, cells=5, channels=4), torch.rand(3, 3, 16, 16)
    plain = PlainDarts(parse_genotype(tidy_arch(arch)), 5, 4)
    assert list(ours.state_dict()) == list(plain.state_dict())
    plain.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(images), plain(images))
    torch.testing.assert_close(ours.eval()(images), plain.eval()(images))


@pytest.mark.parametrize("arch", [CELL, DEAD_BRANCH, DISCONNECTED])
def test_nb201_equals_the_plain_network(arch):
    ours, plain, images = (
        robustnas.build(arch, cells=2, channels=4),
        plain_nb201(arch, 2, 4),
        torch.rand(3, 3, 16, 16),
    )
    plain.load_state_dict(dict(zip(plain.state_dict(), ours.state_dict().values(), strict=True)))
    torch.testing.assert_close(ours(images), plain(images))


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 33, 33), (3, 30, 50), (5, 1, 3)])
@pytest.mark.parametrize("arch", ["amoebanet", WITH_NONE, DEAD_BRANCH, WRN_WITH_CELL])
def test_any_shape_builds_learns_and_is_counted(arch, shape):
    model = robustnas.build(arch, classes=3, image_shape=shape, cells=3, channels=5)
    model.use_channels_last()
    model.literal = True
    with FlopCounterMode(display=False) as counter:
        logits = model(torch.rand(4, *shape))
    logits.square().sum().backward()
    cost = cost_of(tidy_arch(arch), Skeleton(3, shape, 3, 5))
    assert logits.shape == (4, 3)
    assert next(model.parameters()).grad.any()
    assert (cost.params, cost.macs) == (
        sum(p.numel() for p in model.parameters()),
        counter.get_total_flops() // 8,
    )


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "vgg19", "mobilenetv2", "googlenet"])
def test_baselines_run_on_odd_sizes(name):
    assert robustnas.build(name, classes=7, image_shape=(1, 9, 13))(torch.rand(2, 1, 9, 13)).shape == (2, 7)


@pytest.mark.parametrize(("stem", "side"), [("cifar", 32), ("cifar", 20), ("imagenet", 224)])
def test_the_auxiliary_head_is_asked_for(stem, side):
    model = robustnas.build(
        "darts_v2", image_shape=(3, side, side), cells=3, channels=4, stem=stem, auxiliary=True
    )
    images = torch.rand(2, 3, side, side)
    logits, auxiliary = model(images, with_auxiliary=True)
    assert auxiliary.shape == (2, 10)
    assert not torch.equal(logits, auxiliary)
    torch.testing.assert_close(model(images), logits)


def test_drop_path_acts_in_training_and_spares_identities():
    identities = "Genotype(normal=[('skip_connect', 0), ('skip_connect', 1)], "
    identities += "reduce=[('skip_connect', 0), ('none', 1)])"
    kinds = [layer.kind for layer in robustnas.build(identities, cells=5, channels=4).graph.layers]
    assert kinds.count("drop_path") == 2  # the factorised reductions only
    model, images = robustnas.build("darts_v2", cells=3, channels=4), torch.rand(8, 3, 8, 8)
    model.drop_path = 0.5
    assert not torch.equal(model(images), model(images))
    assert torch.equal(model.eval()(images), model(images))


def test_build_is_seeded_and_leaves_the_global_generator():
    state = torch.get_rng_state()
    first, again, other = (robustnas.build(CELL, cells=1, seed=seed) for seed in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_connectedness():
    assert cost_of(DEAD_BRANCH, Skeleton()).connected
    assert not cost_of(DISCONNECTED, Skeleton()).connected
