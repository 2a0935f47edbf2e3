import json
import time

import numpy as np
import pytest
import torch

import robustnas
from robustnas.data.dataset import Dataset, Split
from robustnas.pipelines.auto import planning, procedure
from robustnas.pipelines.auto.plan import PlannedNetwork
from robustnas.pipelines.auto.race import RaceResult, compared, winner_of
from robustnas.pipelines.final_attacks import AttackPasses, attack_passes
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.residual import ResidualNets
from robustnas.strategies.domain import Constraints, Domain
from robustnas.training.fitting import Trainer
from robustnas.training.learner import Learner
from robustnas.training.recipes import load_recipe
from tests.support import same_weights

SHORT = {"epochs": 6, "max_params": 6000, "images": 20}


@pytest.fixture
def plan(monkeypatch):
    """Plans for a simulated machine, which does `rate` multiply-accumulates a second."""

    def make(minutes=2, pictures=10_000, classes=10, shape=(3, 32, 32), rate=2e10, entrants=None, **limits):
        skeleton = Skeleton(classes, shape)
        monkeypatch.setattr(
            planning, "training_speed", lambda _, arch, *__: rate / cost_of(arch, skeleton).macs
        )
        monkeypatch.setattr(planning, "attack_speed", lambda *_: rate / 2e6)
        store = np.zeros((1, *shape[1:], shape[0]), dtype=np.uint8)
        train, rest = (Split(store, *np.zeros((2, n), dtype=np.int64)) for n in (pictures, pictures // 9))
        dataset = Dataset("", train, rest, rest, list(map(str, range(classes))), True)
        trainer = Trainer.of(dataset, load_recipe("rapid:normalise=false"), 0)
        domain = Domain(ResidualNets(), skeleton, Constraints(**limits))
        times = minutes, time.monotonic(), None, 8e11
        return planning.Planner(
            trainer, domain, torch.device("cpu"), *times, entrants, 1, 1000, True, AttackPasses(42, 106)
        ).plan("")

    return make


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 64, 64), (3, 224, 224), (1, 5, 300)])
@pytest.mark.parametrize("limit", [{"max_params": 5_000}, {"max_params": 64_000}, {"max_macs": 400_000}])
def test_every_entrant_meets_the_limits_and_the_first_nearly_fills_them(plan, shape, limit):
    ((name, most),) = limit.items()
    sizes = []
    for entrant in plan(shape=shape, entrants=6, **limit).entrants:
        graph = robustnas.build(entrant.arch, image_shape=shape).graph
        sizes.append(getattr(graph, name.removeprefix("max_")))
    assert max(sizes) <= most < 1.7 * sizes[0]


def test_size_follows_time_and_data(plan):
    by_time = [plan(minutes, pictures=50_000).entrants[0].params for minutes in (0.3, 2, 30)]
    assert by_time[0] < by_time[1] < by_time[2]
    few = plan(30, pictures=500)
    assert few.entrants[0].params <= 64_000 and "more images" in few.sizing
    assert plan(classes=1000).entrants[0].params > 100_000


def test_the_same_time_buys_a_larger_network_where_pictures_are_plentiful(plan):
    few, many = (plan(None, pictures=count, entrants=1).entrants[0] for count in (2_700, 45_000))
    assert few.params <= 64_000 < many.params <= 2 * many.images


def test_a_limit_that_binds_is_named_as_the_reason_even_when_training_is_short(plan):
    assert "within the limits" in plan(pictures=400, max_params=64_000).sizing


def test_the_plan_fills_the_minutes(plan):
    made = plan(minutes=5, pictures=2000)
    assert len(made.entrants) == 3
    assert 0.9 * 300 < made.training_seconds + 3 * made.race_seconds + (42_000 + 256 * 106) / 1e4 < 300
    assert "does not cover" in plan(minutes=0.05).warnings[0]


@pytest.mark.parametrize("speed, test, curve", [(10_000, 1000, 256), (3000, 1000, 128), (1200, 500, 64)])
def test_a_slow_machine_shortens_the_curve_before_the_test(plan, speed, test, curve):
    made = plan(rate=speed * 2e6, entrants=1)
    assert (made.test_images, made.curve_images) == (test, curve)


def test_a_model_that_no_attack_breaks_takes_the_passes_that_were_planned(tmp_path, data, monkeypatch):
    planned, taken = [], []
    monkeypatch.setattr(planning.Planner, "_attack_budget", lambda self, _: (20, 8, 0.0))
    monkeypatch.setattr(
        procedure, "attack_passes", lambda *given: planned.append(attack_passes(*given)) or planned[0]
    )
    result = robustnas.run(data=data, out=tmp_path, budget=1, **SHORT | {"epochs": 1})
    assert (result.evaluation.images, result.curve.images) == (20, 8)

    class Unbreakable(torch.nn.Module):
        def forward(self, images):
            taken.append(len(images))
            return torch.tensor([3.0, 0.0]) + 0.1 * images.mean(dim=(1, 2, 3)).view(-1, 1) * torch.arange(2)

    images, labels = torch.full((200, 3, 8, 8), 0.5), torch.zeros(200, dtype=torch.long)
    for evaluation, passes in zip((result.evaluation, result.curve), planned[0], strict=True):
        taken.clear()
        robustnas.evaluate(Unbreakable(), images, labels, attacks=list(evaluation.accuracy))
        assert sum(taken) / len(images) == pytest.approx(passes, rel=0.1)


@pytest.mark.parametrize("minutes", [5, None])
def test_a_cheaper_shape_races_on_no_more_images_than_the_first(plan, minutes):
    made = plan(minutes, pictures=2000)
    standard, coarser, finer = made.entrants
    assert coarser.images > standard.images > finer.images
    assert coarser.race_images == standard.race_images > finer.race_images
    if minutes:
        seen = [made.seconds_to_race(each) * each.images_a_second for each in (standard, coarser)]
        assert seen[0] == pytest.approx(seen[1]) and made.seconds_to_race(finer) == made.race_seconds


def test_there_is_no_race_where_time_or_validation_images_are_short(plan):
    assert len(plan(pictures=50_000).entrants) == len(plan(pictures=300).entrants) == 1


def test_a_limit_that_nothing_meets_is_named(plan):
    with pytest.raises(robustnas.UsageError, match=r"smallest network possible has .* over --max-params 100"):
        plan(max_params=100)


def test_only_a_clear_lead_wins_the_race():
    entrants = [
        PlannedNetwork(name, name, 1, 1, (1, 1), None, 1, 1) for name in ("standard", "lucky", "better")
    ]
    labels, usual = np.arange(200) % 2, "1" * 100 + "0" * 100
    lucky, better = "0" * 20 + "1" * 104 + "0" * 76, "1" * 130 + "0" * 70
    trials = [
        RaceResult(each.arch, bits, bits) for each, bits in zip(entrants, (usual, lucky, better), strict=True)
    ]

    def winner(trials):
        return winner_of(entrants[: len(trials)], compared(entrants[: len(trials)], trials, labels), 200)[
            0
        ].name

    assert (winner(trials[:2]), winner(trials)) == ("standard", "better")
    assert winner([RaceResult("standard", failure="it diverged"), trials[1]]) == "lucky"
    two_images = [RaceResult("standard", "00", "00"), RaceResult("lucky", "11", "00")]
    assert winner_of(entrants[:2], compared(entrants[:2], two_images, labels[:2]), 2)[0].name == "standard"


@pytest.mark.parametrize(
    "flag", [{"space": "darts"}, {"skips": 0}, {"cells": 2}, {"refine": 2}, {"preset": "paper"}]
)
def test_a_flag_of_another_method_is_refused(flag, tmp_path):
    with pytest.raises(robustnas.UsageError, match=r"does not apply to the method auto.*--method proxy"):
        robustnas.run(out=tmp_path, **flag)


def test_a_run_says_how_good_its_model_is_and_resumes_to_the_same_one(tmp_path, data, cli, monkeypatch):
    options = {"data": data, "budget": 2, "baseline": True, **SHORT}
    whole = robustnas.run(out=tmp_path / "whole", **options)
    assert whole.accuracy["clean"] > 0.9 and whole.params <= 6000 and whole.baseline.params <= 6000
    assert whole.classes == list(whole.evaluation.per_class["cw-linf"]) and whole.latency_ms > 0
    gain = whole.accuracy["clean"] - whole.baseline.accuracy["clean"]
    assert whole.baseline.difference["clean"].difference == pytest.approx(gain)
    assert [each.arch for each in whole.search.top] == [each.arch for each in whole.plan.entrants]
    step = Learner.step

    def dying(self, images, labels, done, number):
        if number == 7:
            raise KeyboardInterrupt
        return step(self, images, labels, done, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", dying)
        robustnas.run(out=tmp_path / "broken", **options)
    flags = ["--epochs=6", "--max-params=6000", "--images=20", "--budget=2", "--baseline"]
    printed = cli("run", "--data", data, "--out", tmp_path / "broken", *flags)
    assert same_weights(robustnas.load(tmp_path / "broken"), robustnas.load(whole.model))
    assert "2 shapes raced" in printed and "small-resnet" in printed
    assert printed.splitlines()[-1].endswith(f"robustnas export {tmp_path / 'broken'} --out model.onnx")


def test_a_timed_plan_is_stored_and_not_measured_again(tmp_path, data, monkeypatch):
    options = {"data": data, "out": tmp_path, "minutes": 0.05, "max_params": 6000}
    first = robustnas.run(**options)
    monkeypatch.setattr(planning, "training_speed", lambda *_: pytest.fail("the speed was measured again"))
    again = robustnas.run(**options)
    assert first.plan.entrants[0].images_a_second > 0
    assert (again.plan, again.accuracy) == (first.plan, first.accuracy)
    with pytest.raises(robustnas.UsageError, match="minutes"):
        robustnas.run(**options | {"minutes": 1})


def test_threats_are_trained_for_and_winner_of(tmp_path, data):
    result = robustnas.run(data=data, out=tmp_path, threats="rotation", **SHORT | {"epochs": 1})
    assert "rotation" in result.accuracy
    assert "rotation" in json.loads((tmp_path / "train/result.json").read_text())["epochs"][0]["validation"]
