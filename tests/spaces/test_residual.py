import numpy as np
import pytest
import torch

import robustnas
from robustnas import UsageError
from robustnas.core.isolation import seeded
from robustnas.core.notices import collecting
from robustnas.networks.network import Network
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.catalogue import check_sizes, cost_of, tidy_arch
from robustnas.spaces.residual import BLOCKS, Residual, small_resnet
from robustnas.spaces.resnets import robust_resnet
from robustnas.strategies.base import STRATEGIES
from tests.oracles import residual as literal
from tests.oracles.resnets import ResNet20

SPACE = SPACES.create("residual")


@torch.no_grad()
def assert_same_function(ours, plain, shape):
    """Weights are matched by their order."""
    with seeded(0):
        for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
            other.copy_(own.add_(0.05 * torch.randn_like(own)).view_as(other))
        images = torch.rand(3, *shape)
    for training in (True, False):
        torch.testing.assert_close(
            ours.train(training)(images), plain.train(training)(images), atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize(
    ("arch", "channels", "params"),
    [
        ("small-resnet", None, 58_314),
        ("small-resnet", 64, 893_706),
        ("resnet20", None, 269_722),
        ("preact-resnet18", None, 11_172_170),
        ("robustresnet-a1", None, 19_222_738),
        ("robustresnet-a2", None, 39_033_982),
        ("robustresnet-a3", None, 75_856_698),
        ("robustresnet-a4", None, 147_262_458),
    ],
)
def test_published_parameter_counts(arch, channels, params):
    assert cost_of(tidy_arch(arch), Skeleton(channels=channels)).params == params


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 50, 37), (1, 4, 9), (3, 96, 64)])
def test_small_resnet_equals_a_literal_version(shape):
    ours = robustnas.build("small-resnet", image_shape=shape, channels=8, classes=5)
    assert_same_function(ours, literal.small_resnet(shape, (8, 16, 24), 5), shape)


def test_small_resnet_is_a_member_of_the_space():
    text = str(small_resnet((3, 32, 32)))
    assert SPACE.decode(SPACE.encode(text)) == text
    assert robustnas.build(text).graph.layers == robustnas.build("small-resnet").graph.layers


def test_resnet20_equals_a_literal_version_and_has_its_keys():
    ours, plain = robustnas.build("resnet20", image_shape=(3, 13, 10)), ResNet20()
    plain.load_state_dict(ours.state_dict())
    images = torch.linspace(0, 1, 780).view(2, 3, 13, 10)
    torch.testing.assert_close(ours(images), plain(images))


def test_preact_resnet18_equals_a_literal_version():
    ours = robustnas.build("preact-resnet18", image_shape=(3, 12, 12))
    assert_same_function(ours, literal.preact_resnet18(), (3, 12, 12))


def test_robust_resnet_equals_a_literal_version():
    assert robust_resnet((1, 1, 1), (1, 1, 1), Skeleton()).params == 119_630
    ours = Network(robust_resnet((2, 2, 1), (1, 2, 1), Skeleton(image_shape=(3, 9, 12))))
    assert_same_function(ours, literal.robust_resnet((2, 2, 1), (1, 2, 1)), (3, 9, 12))


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 45), (4, 33, 17)])
def test_any_image_size_works_and_is_counted_rightly(block, shape):
    design = Residual(3, (1, 2, 1, 1), (5, 7, 6, 9), block, "gelu", se=1, head=3, pool=2)
    model = robustnas.build(str(design), image_shape=shape).eval()
    images, labels = torch.ones(1, *shape), torch.zeros(1, dtype=torch.long)
    assert model(images).shape == (1, 10)
    assert model.graph.params == sum(parameter.numel() for parameter in model.parameters())
    assert model.graph.macs == robustnas.score(torch.nn.Sequential(model), images, labels, "macs")


def test_drop_path_acts_in_training_only():
    model, images = robustnas.build("small-resnet", channels=4), torch.linspace(0, 1, 6144).view(2, 3, 32, 32)
    for training in (False, True):
        model.train(training).drop_path = 0.0
        whole = model(images)
        model.drop_path = 0.5
        assert torch.equal(model(images), whole) != training


def test_a_text_off_the_grid_is_kept_and_has_genes_on_it():
    text = tidy_arch("residual(widths=[18, 31], depths=(7, 1), stem=14, pool=3)")
    assert Residual.parse(text) == Residual(14, (7, 1), (18, 31), pool=3)
    assert all(gene in values for gene, values in zip(SPACE.encode(text), SPACE.choices(), strict=True))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("depths=[1], widths=[8]", "two to four"),
        ("depths=[1, 1]", "2 depths but 3 widths"),
        ("widths=[8, 0, 8]", "from 1 to 8,192"),
        ("block='dense'", "Unknown block"),
        ("activation=['relu']", "Unknown activation"),
        ("se=2", "from 0 to 1"),
        ("stem='two'", "whole numbers"),
        ("stride=2", "not one of"),
    ],
)
def test_bad_texts_name_their_fault(fields, cause):
    with pytest.raises(UsageError, match=cause):
        tidy_arch(f"Residual({fields})")


@pytest.mark.parametrize(("cost", "most"), [("params", 5_000), ("params", 64_000), ("macs", 200_000)])
def test_shrinking_lands_just_under_a_limit(cost, most):
    def size(genes):
        return getattr(cost_of(SPACE.decode(genes), Skeleton()), cost)

    rng = np.random.default_rng(0)
    sizes = [size(SPACE.shrunk(SPACE.sample(rng), lambda genes: size(genes) <= most, rng)) for _ in range(15)]
    assert most / 2 < np.median(sizes) <= max(sizes) <= most


def test_sizes_that_would_do_nothing_are_refused():
    darts, wrn = tidy_arch("darts_v2"), tidy_arch("wrn-28-10")

    def warnings_of(*given):
        with collecting() as notices:
            check_sizes(*given)
        return notices.warnings

    assert warnings_of([darts], 3, 4) == warnings_of(["small-resnet", wrn], None, 4) == []
    for archs, cells, channels in ((["resnet18"], None, 4), ([wrn], 3, None), ([str(Residual())], None, 16)):
        with pytest.raises(UsageError, match="has no effect"):
            check_sizes(archs, cells, channels)
    (warning,) = warnings_of([darts, "resnet18"], None, 4)
    assert "resnet18" in warning
    (warning,) = warnings_of([wrn], 3, 4)
    assert warning.startswith("--cells has no effect")


@pytest.mark.parametrize("strategy", STRATEGIES.names())
def test_every_strategy_searches_it_under_a_limit(data, strategy):
    if strategy == "bayes":
        strategy += ":candidates=10:warm_candidates=12"
    found = robustnas.search(space="residual", strategy=strategy, budget=10, max_params=6_000, data=data)
    assert (found.evaluations, found.failures) == (10, 0)
    assert 3_000 < max(each.params for each in found.top) <= 6_000
