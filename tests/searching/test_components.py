"""Settings objects and plain functions, wherever a name goes."""

import inspect
import math
import os

import pytest
import torch

import robustnas
from robustnas import UsageError
from robustnas.core.registry import _REGISTRIES
from robustnas.evaluators import ProxyEvaluator
from robustnas.proxies import ZCP, Params
from robustnas.spaces import NB201
from robustnas.spaces.catalogue import cost_of
from robustnas.strategies import Evolution
from tests.support import CELL, DEAD_BRANCH, TINY


@pytest.fixture
def search(data):
    return lambda **options: robustnas.search(
        **{"space": "nb201", "budget": 6, "data": data, **TINY} | options
    )


def pools(arch):
    return arch.count("avg_pool")


def test_objects_search_as_their_texts_do(search, tmp_path):
    typed = search(out=tmp_path, strategy="evolution:population=3", proxy="params")
    options = {"space": NB201(), "strategy": Evolution(population=3)}
    assert search(proxy=Params(), **options).top == typed.top
    assert search(out=tmp_path, evaluator=ProxyEvaluator(proxy=Params), **options).top == typed.top
    with pytest.raises(UsageError, match="population"):
        search(out=tmp_path, proxy=Params(), strategy=Evolution(population=4))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strategy": ZCP()}, "ZCP is no strategy"),
        ({"strategy": pools}, "is no strategy"),
        ({"evaluator": 3}, "is no evaluator"),
        ({"evaluator": pools, "epochs": 2}, "--epochs does not apply to the pools evaluator"),
        ({"evaluator": "train:epochs=1", "epochs": 2}, "already sets epochs"),
        ({"evaluator": lambda arch: None}, "must be one number"),
        ({"evaluator": lambda arch: "0.5"}, "must be one number"),
        ({"evaluator": lambda arch: {"accuracy": 1}}, "no 'score'"),
        ({"evaluator": robustnas.Evaluator}, "needs a method measure"),
    ],
)
def test_a_wrong_component_is_named(search, options, cause):
    with pytest.raises(UsageError, match=cause):
        search(**options)


def test_a_function_is_searched_on_and_not_called_again(search, tmp_path):
    calls = []

    def objective(arch):
        calls.append(arch)
        return {"score": torch.tensor(pools(arch)), "length": len(arch)}

    found = search(evaluator=objective, strategy="evolution", budget=40, out=tmp_path)
    assert len(set(calls)) == len(calls) == found.evaluations == 40
    assert found.best.score == pools(found.best.arch) == max(map(pools, calls)) > max(map(pools, calls[:10]))
    assert found.best.metrics == {"length": len(found.best.arch)}
    assert search(evaluator=objective, strategy="evolution", budget=40, out=tmp_path).top == found.top
    assert len(calls) == 40

    def objective(arch):
        return -pools(arch)

    with pytest.raises(UsageError, match="code"):
        search(evaluator=objective, strategy="evolution", budget=40, out=tmp_path)


def test_a_function_s_failures_are_not_scores(search):
    def fragile(arch):
        return math.nan if pools(arch) == 1 else 1 / pools(arch)

    found = search(evaluator=fragile, budget=12, top=12)
    causes = {pools(each.arch): each.failure for each in found.top if each.score is None}
    assert causes.keys() == {0, 1}
    assert "ZeroDivisionError" in causes[0] and "test_components.py, line" in causes[0]
    assert causes[1] == "the score is nan"


def test_a_registered_evaluator_has_settings_and_stays_in_this_process(search):
    @robustnas.register_evaluator("near-size")
    class NearSize(robustnas.Evaluator):
        """Prefers a given size."""

        size: int

        def measure(self, trial):
            count = sum(weight.numel() for weight in trial.build().parameters())
            return {"score": -abs(count - self.size), "process": os.getpid(), "images": len(trial.train)}

    found = search(evaluator="near-size:size=9000", budget=3)
    for each in found.top:
        assert each.score == -abs(cost_of(each.arch, found.skeleton).params - 9000)
        assert each.metrics["process"] == os.getpid()
    described = robustnas.describe_names("evaluators")["evaluators"]["near-size"]
    assert (described.text, described.settings) == ("Prefers a given size.", {"size": "(required)"})


def test_score_takes_functions_modules_and_objects(data):
    def weights(model):
        return sum(weight.numel() for weight in model.parameters())

    linear, wide = (torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4, bias)) for bias in (0, 1))
    result = robustnas.score_archs([CELL, linear, wide], [weights, Params()], data=data, workers=1, **TINY)
    assert [row.scores["weights"] for row in result.rows] == [row.params for row in result.rows]
    assert [row.params for row in result.rows[1:]] == [768, 772]
    assert [row.arch for row in result.rows[1:]] == ["Sequential", "Sequential#3"]
    assert "do not change Sequential" in result.warnings[-1]
    with pytest.raises(UsageError, match="More than one proxy"):
        robustnas.score_archs([CELL], [lambda model: 1, lambda model: 2], data=data)


def test_adding_a_proxy_to_a_finished_folder_computes_only_that(data, tmp_path):
    calls = []

    def first(model):
        calls.append("first")
        return 1

    def second(model, images, labels):
        calls.append("second")
        return images.sum()

    options = {"archs": [CELL, DEAD_BRANCH], "data": data, "workers": 1, **TINY}
    robustnas.score_archs(proxy=first, out=tmp_path, **options)
    grown = robustnas.score_archs(proxy=[second, first], out=tmp_path, **options)
    assert calls == ["first"] * 2 + ["second"] * 2
    fresh = robustnas.score_archs(proxy=[second, first], **options)
    assert [row.scores for row in grown.rows] == [row.scores for row in fresh.rows]


def test_a_size_acts_or_is_refused(data):
    with pytest.raises(UsageError, match="--channels has no effect on 'resnet18'"):
        robustnas.score_archs(["resnet18"], "params", data=data, channels=4)
    assert (
        "resnet18" in robustnas.score_archs(["resnet18", CELL], "params", data=data, channels=4).warnings[-1]
    )
    with pytest.raises(UsageError, match="--cells has no effect"):
        robustnas.search(space="wrn", cells=2, data=data)


def test_the_star_import_gives_the_api():
    names = {}
    exec("from robustnas import *", names)
    assert names["search"] is robustnas.search
    assert {"run", "UsageError", "GraphBuilder", "register_evaluator"} <= names.keys()


def test_each_built_in_is_importable_and_described():
    described = robustnas.describe_names()
    foreign = set()
    for registry in _REGISTRIES.values():
        for name in registry.names():
            kind = registry.lookup(name)
            if kind.__module__.startswith("robustnas."):
                assert getattr(getattr(robustnas, kind.__module__.split(".")[1]), kind.__name__) is kind
            else:
                foreign.add(name)
    blank = {name for names in described.values() for name, each in names.items() if not each.text}
    assert blank - foreign == set()


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in robustnas.__all__
        if inspect.isfunction(getattr(robustnas, name)) or inspect.ismethod(getattr(robustnas, name))
    ],
)
def test_a_public_function_documents_every_argument_and_an_example(name):
    function = getattr(robustnas, name)
    text = inspect.getdoc(function)
    assert [each for each in inspect.signature(function).parameters if f"    {each}:" not in text] == []
    assert "Example" in text
