import copy
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import robustnas
from robustnas.core.isolation import seeded
from robustnas.training import loop
from robustnas.training.augmentation import augment
from robustnas.training.fitting import Phase, Trainer
from robustnas.training.learner import Learner
from robustnas.training.objectives import objective_of
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import RECIPES, load_recipe
from robustnas.training.validation import Verdict
from tests.oracles.attacks import pgd_training_step
from tests.support import CELL, DEAD_BRANCH, SMALL_DARTS, TINY, patterned, same_weights, write_npz


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_learns(tmp_path, data, name):
    result = robustnas.train(
        CELL,
        out=tmp_path,
        data=data,
        recipe=f"{name}:shift=0:steps=2:clip=5",
        epochs=4,
        batch_size=16,
        lr=0.05,
        **TINY,
    )
    # The composite threat drowns these faint patterns, so there the loss depends on the threats drawn.
    assert name == "multi" or result.epochs[-1]["loss"] < result.epochs[0]["loss"]
    assert result.accuracy["clean"] > 0.5


def test_the_published_schedules():
    def rates(name, epochs):
        return [load_recipe(name).learning_rate((epoch + 0.5) / load_recipe(name).epochs) for epoch in epochs]

    assert rates("zcp", (99, 100, 149, 150)) == pytest.approx([0.1, 0.01, 0.01, 0.001])
    assert rates("tiny-robustbench", (98, 99, 104)) == pytest.approx([0.1, 0.01, 0.01])
    assert rates("fast-imagenet", (19, 20, 25)) == pytest.approx([0.1, 0.01, 0.001])
    assert load_recipe("es-crna-me").learning_rate(0.5) == pytest.approx(0.0125)


def test_a_toml_recipe_with_flags_on_top(tmp_path):
    (tmp_path / "r.toml").write_bytes(
        'base = "trades"\r\neps = "4/255"\r\nbatch-size = 8\r\nepochs = 3\r\n'.encode("utf-8-sig")
    )
    recipe = load_recipe(tmp_path / "r.toml", epochs=5)
    assert (recipe.objective, recipe.eps, recipe.batch_size, recipe.epochs) == ("trades", 4 / 255, 8, 5)


def test_a_pgd_step_equals_the_plain_loop():
    ours, recipe = (
        robustnas.build(CELL, classes=4, image_shape=(3, 8, 8), **TINY).double(),
        load_recipe("pgd"),
    )
    plain, (images, labels) = copy.deepcopy(ours), patterned(16)
    with seeded(0):
        pgd_training_step(
            plain, torch.optim.SGD(plain.parameters(), 0.1, 0.9, weight_decay=1e-4), images.double(), labels
        )
    with seeded(0):
        learner = Learner(ours, recipe, Ranks(torch.device("cpu")), images.double())
        learner.step(images.double(), labels, 0.1, 0)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_trades_and_the_worst_of_several_threats(classifier):
    model, images, labels = classifier()
    trades = objective_of(load_recipe("trades"), (3, 8, 8))
    attacked = trades.attacked(model, images, labels)
    clean, moved = model(images).softmax(1), model(attacked).softmax(1)
    divergence = (clean * (clean / moved).log()).sum(1).mean()
    torch.testing.assert_close(
        trades.loss(model, images, attacked, labels, False),
        F.cross_entropy(model(images), labels) + 6 * divergence,
    )
    assert divergence > 0.01
    worst = objective_of(
        load_recipe("multi:combine=worst", threats=["fgsm:eps=1/255", "fgsm"]), (3, 8, 8)
    ).attacked(model, images, labels)
    assert ((worst - images).flatten(1).abs().amax(1) > 7 / 255).all()


def test_augmentation_moves_and_mirrors_whole_images():
    images = torch.rand(64, 2, 8, 12)
    for flip in (False, True):
        padded, kinds = F.pad(images, (1,) * 4), set()
        for source, result in zip(padded, augment(images, 0.125, flip), strict=True):
            crops = {(y, x): source[:, y : y + 8, x : x + 12] for y in range(3) for x in range(3)}
            (kind,) = (
                (*at, m)
                for at, crop in crops.items()
                for m in (0, 1)
                if torch.equal(crop.flip(2) if m else crop, result)
            )
            kinds.add(kind)
        assert {kind[2] for kind in kinds} == {0, flip}
        assert len(kinds) > 5


@pytest.mark.parametrize("stop", [5, 14])
def test_a_run_stopped_mid_epoch_resumes_to_the_same_weights(tmp_path, data, monkeypatch, stop):
    recipe = "fast:averaging=0.9:drop_path=0.3:auxiliary=0.4:batch_size=16"
    options = {"data": data, "recipe": recipe, "epochs": 2, **SMALL_DARTS}
    whole = robustnas.train("darts_v2", out=tmp_path / "whole", **options)
    step = Learner.step

    def dying(self, images, labels, rate, number):
        if number == stop:
            raise KeyboardInterrupt
        return step(self, images, labels, rate, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", dying)
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0 if stop == 5 else 1e9)
        robustnas.train("darts_v2", out=tmp_path / "broken", **options)
    resumed = robustnas.train("darts_v2", out=tmp_path / "broken", **options)
    assert resumed.epochs == whole.epochs
    assert same_weights(robustnas.load(resumed.model), robustnas.load(whole.model))
    assert whole.params == sum(parameter.numel() for parameter in robustnas.load(whole.model).parameters())


def test_catastrophic_overfitting_warns_and_keeps_the_earlier_epoch(tmp_path, data, monkeypatch):
    figures, weights = iter([(0.4, 0.3), (0.5, 0.4), (0.9, 0.0)]), []

    def validate(self):
        weights.append(copy.deepcopy(self._learner.network))
        fgsm, pgd = next(figures)
        return Verdict({"clean": 0.9, "fgsm": fgsm, "pgd-linf": pgd}, pgd)

    monkeypatch.setattr(loop.Training, "_validate", validate)
    result = robustnas.train(CELL, out=tmp_path, data=data, epochs=3, calibrate=False, **TINY)
    assert any("Catastrophic overfitting in epoch 3" in text for text in result.warnings)
    assert result.best_epoch == 2
    assert same_weights(robustnas.load(tmp_path), weights[1])


def test_divergence_is_an_error_not_a_model(tmp_path, data):
    with pytest.raises(robustnas.MeasurementError, match="diverged"):
        robustnas.train(CELL, out=tmp_path, data=data, recipe="standard:clip=0", lr=1e30, epochs=2, **TINY)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 33, 33), (3, 30, 50)])
@pytest.mark.parametrize("arch", ["pdarts", DEAD_BRANCH, "WRN(depths=[1, 1, 1], widths=[1, 1, 1])"])
def test_every_space_trains_on_any_shape(tmp_path, arch, shape):
    data = write_npz(tmp_path / "data", shape, counts=(21, 4))
    result = robustnas.train(
        arch, out=tmp_path / "out", data=data, epochs=1, batch_size=16, cells=2, channels=4
    )
    assert np.isfinite(result.epochs[0]["loss"])
    assert robustnas.load(result.model)(torch.rand(1, *shape)).shape == (1, 4)


@pytest.mark.slow
def test_two_ranks_train_one_model(tmp_path, data):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "robustnas"]
    arguments = [
        "train",
        DEAD_BRANCH,
        "--data",
        data,
        "--out",
        tmp_path,
        "--recipe",
        "trades:steps=1:shift=0:batch_size=16",
    ]
    arguments += ["--epochs=4", "--cells=1", "--channels=4", "--device=cpu", "--json"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = subprocess.run(
        [*launcher, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["accuracy"]["clean"] > 0.5
    assert sorted(path.name for path in tmp_path.glob("*.safetensors")) == [
        "checkpoint.safetensors",
        "model.safetensors",
    ]


def test_a_phase_goes_on_from_the_last_and_shares_its_checkpoint(data, tmp_path, monkeypatch):
    first, second = (
        load_recipe(f"rapid:epochs=1:validation_images=8:eps={eps}") for eps in ("8/255", "2/255")
    )
    dataset, here = robustnas.load_data(data), Ranks(torch.device("cpu"))
    trainer = Trainer.of(dataset, first, seed=0)

    def network():
        return trainer.network(CELL, robustnas.Skeleton(4, (3, 8, 8), **TINY))

    whole, forked, radii = network(), network(), []
    trainer.following(Phase(first), Phase(second)).fit(whole, here)
    trainer.fit(after_first := network(), here, tmp_path / "checkpoint.safetensors")
    step = Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda self, *a: radii.append(self.objective.recipe.eps) or step(self, *a)
    )
    trainer.following(Phase(first), Phase(second)).fit(forked, here, tmp_path / "checkpoint.safetensors")
    assert set(radii) == {2 / 255}
    assert same_weights(forked, whole) and not same_weights(forked, after_first)
