"""A plug-in space's settings stay with its architectures."""

from typing import ClassVar

import pytest
import torch
from torch import nn

import robustnas
from robustnas import Skeleton, UsageError
from robustnas.proxies.default import default_for
from robustnas.spaces.base import SPACES
from robustnas.spaces.catalogue import cost_of, tidy_arch
from robustnas.spaces.configured import with_settings_in_text

pytestmark = pytest.mark.usefixtures("own_registry")
SKELETON = Skeleton(4, (3, 8, 8))


@pytest.fixture
def own_registry(monkeypatch):
    SPACES.names()
    monkeypatch.setattr(SPACES, "_classes", dict(SPACES._classes))


def define_chain(default_width=8):
    class Mish(robustnas.Activation):
        def module(self, shape):
            return nn.Mish()

    @robustnas.register_space("chain")
    class Chain(robustnas.Space):
        width: int = default_width
        kernels: tuple[int, ...] = (1, 3, 5)
        note: str = ""

        def choices(self):
            return [self.kernels]

        def decode(self, genes):
            return f"chain-{genes[0]}"

        def encode(self, arch):
            return (int(arch.removeprefix("chain-")),)

        def recognises(self, text):
            return text.startswith("chain-")

        def graph(self, arch, skeleton):
            graph = robustnas.GraphBuilder(skeleton.image_shape)
            x = graph.apply(Mish(), graph.conv(0, "conv", self.width, *self.encode(arch)))
            return graph.finish(graph.classifier(graph.end_block(x), "classifier", skeleton.classes))

    return Chain


def params(width, kernel):
    return 3 * width * kernel**2 + 4 * width + 4


@pytest.mark.slow
def test_a_setting_reaches_the_graph_the_workers_the_model_file_and_load(tmp_path, data):
    define_chain()
    options = {"proxy": "naswot", "budget": 3, "workers": 2, "data": data}
    found = robustnas.search(space="chain:width=24", out=tmp_path / "search", **options)
    assert {(each.arch, each.params) for each in found.top} == {
        (f"chain-{kernel} @ chain:width=24", params(24, kernel)) for kernel in (1, 3, 5)
    }
    trained = robustnas.train(tmp_path / "search", out=tmp_path / "train", data=data, recipe="fast", epochs=1)
    assert trained.arch == found.best.arch
    assert robustnas.load(tmp_path / "train").conv.out_channels == 24

    del SPACES._classes["chain"]
    with pytest.raises(UsageError, match="'chain', which is not registered"):
        robustnas.load(tmp_path / "train")


def test_settings_that_only_narrow_the_choices_leave_texts_alone():
    chain = define_chain()
    assert with_settings_in_text(chain(), SKELETON) == chain()
    assert with_settings_in_text(chain(kernels=(3, 7)), SKELETON).decode((7,)) == "chain-7"


@pytest.mark.parametrize("settings", [{"kernels": (3,)}, {"note": "a:b @ {c}"}, {"note": " padded "}])
def test_settings_that_the_short_form_cannot_hold_travel_too(settings):
    space = define_chain()(width=5, **settings)
    arch = with_settings_in_text(space, SKELETON).decode((3,))
    assert tidy_arch(arch) == arch
    assert robustnas.spaces.catalogue.space_of(arch).space == space
    assert cost_of(arch, SKELETON).params == params(5, 3)


def test_a_required_setting_troubles_no_other_space():
    class Strict(define_chain()):
        width: int

    del SPACES._classes["chain"]
    robustnas.register_space("a-chain")(Strict)
    assert robustnas.build("darts_v2", cells=1, channels=2)(torch.zeros(2, 3, 32, 32)).shape == (2, 10)
    assert cost_of(with_settings_in_text(Strict(width=6), SKELETON).decode((1,)), SKELETON).params == params(
        6, 1
    )
    with pytest.raises(UsageError, match="TEXT @ NAME:key=value"):
        robustnas.build("chain-1")


def test_a_space_defined_again_has_its_new_sizes():
    for width in (8, 12):
        define_chain(width)
        for arch in ("chain-3", "chain-3 @ chain:note=x"):
            assert cost_of(arch, SKELETON).params == params(width, 3)


@pytest.mark.parametrize(("named", "searched"), [("macs", "default"), ("naswot", "naswot")])
def test_a_space_names_its_default_proxy(data, named, searched):
    class Opinionated(define_chain()):
        default_proxy: ClassVar[str] = named

    SPACES._classes["chain"] = Opinionated
    assert default_for("default", Opinionated()) == searched
    by_default, by_name = (
        robustnas.search(space="chain", budget=3, data=data, workers=1, **given)
        for given in ({}, {"proxy": named})
    )
    assert by_default.top == by_name.top


def test_an_unregistered_object_is_searched_with_its_settings(data):
    space = define_chain()(width=5)
    del SPACES._classes["chain"]
    best = robustnas.search(space=space, proxy="params", budget=3, data=data).best
    assert best.params == params(5, 5)
    assert robustnas.build(best.arch).conv.out_channels == 5
