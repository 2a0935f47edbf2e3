import json
import shutil

import numpy as np
import pytest
import torch

import robustnas
from robustnas.attacks.suites import choose_attacks
from robustnas.data.loading import load_data
from robustnas.evaluation.margins import attacked_margins, margin_scale, smoothed_accuracies
from robustnas.networks.weights import read_tensor_file
from robustnas.training import loop
from robustnas.training.learner import Learner
from tests.support import same_weights

OPTIONS = {"method": "es-crna-me", "max_macs": 300_000, "front": "100000", "eps": "4/255", "epochs": 40}
OPTIONS |= {"budget": 3, "tradeoff": "none", "suite": None, "images": 16, "workers": 1}


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return robustnas.run(data=data, out=tmp_path_factory.mktemp("sizes"), **OPTIONS)


def test_each_model_meets_its_limit_and_has_its_figures(run, tmp_path):
    assert run.front[0].model == run.model
    for each, limit in zip(run.front, (300_000, 100_000), strict=True):
        measured = robustnas.evaluate_saved(each.model, "clean,multi-targeted", images=16, workers=1)
        assert limit / 4 < each.macs <= limit
        assert measured.radii["multi-targeted"] == pytest.approx(4 / 255)
        assert measured.accuracy["clean"] == each.clean > 0.8
        assert measured.worst_case == pytest.approx(each.robust, abs=0.07)
    assert robustnas.export(run.front[1].model, tmp_path / "small.pt2").path.exists()
    assert "Accuracy against size" in run.report.read_text("utf-8")


def test_winners_start_from_a_supernet_that_was_trained_at_the_threat(run):
    recipe = read_tensor_file(run.out / "supernet/supernet.safetensors", "supernet")[1]["recipe"]
    assert (recipe["objective"], recipe["eps"]) == ("fgsm", pytest.approx(4 / 255))
    for home in (run.out, run.out / "size-1"):
        assert robustnas.evaluate_saved(home / "inherited.safetensors", "clean").accuracy["clean"] > 0.6


@pytest.mark.slow
def test_a_run_that_is_killed_at_every_stage_resumes_to_the_same_models(run, data, tmp_path, monkeypatch):
    images = run.images_seen + json.loads((run.out / "size-1/train/result.json").read_text())["images_seen"]
    kills, seen, step = [share * images for share in (0.1, 0.4, 0.9)], [0], Learner.step

    def dying(self, images, *arguments):
        """The step before the kill leaves a checkpoint, in the middle of an epoch."""
        if seen[0] >= kills[0]:
            kills.pop(0)
            raise KeyboardInterrupt
        seen[0] += len(images)
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", -1 if seen[0] >= kills[0] else 300)
        return step(self, images, *arguments)

    for stage in ("supernet", "train", "size-1/train"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Learner, "step", dying)
            robustnas.run(data=data, out=tmp_path, **OPTIONS)
        assert (tmp_path / stage / "checkpoint.safetensors").exists()
        assert not (tmp_path / stage / "model.safetensors").exists()
    shutil.rmtree(tmp_path / "size-1/search", ignore_errors=True)
    resumed = robustnas.run(data=data, out=tmp_path, **OPTIONS)
    for ours, unbroken in zip(resumed.front, run.front, strict=True):
        assert same_weights(robustnas.load(ours.model), robustnas.load(unbroken.model))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"max_macs": 10, "front": None}, r"smallest network possible has [\d,]+ MACs"),
        ({"front": "10"}, r"smallest network possible has [\d,]+ MACs"),
        ({"front": "400000"}, "not below --max-macs"),
        ({"front": "small"}, "whole numbers"),
        ({"method": "auto"}, "--front is for"),
    ],
)
def test_an_impossible_size_is_refused_before_any_training(data, tmp_path, monkeypatch, change, cause):
    monkeypatch.setattr(Learner, "step", None)
    with pytest.raises(robustnas.UsageError, match=cause):
        robustnas.run(data=data, out=tmp_path, **OPTIONS | change)


def test_smoothed_accuracy_follows_its_formula_and_ignores_confidence(trained, data):
    model, test = robustnas.load(trained), load_data(data).test
    images, labels = test.tensors()
    logits = model(images).detach().double().numpy()
    ordered = np.sort(logits, axis=1)
    values = []
    for row, label in zip(logits, labels.tolist(), strict=True):
        margin = row[label] - np.delete(row, label).max()
        values.append(1 / (1 + np.exp(-margin / (ordered[:, -1] - ordered[:, -2]).mean())))
    expected = np.mean([np.mean(np.array(values)[test.labels == label]) for label in set(test.labels)])
    for classifier in (model, lambda batch: 50 * model(batch)):
        with torch.enable_grad():
            margins = attacked_margins(classifier, [(images, labels)], choose_attacks("clean,fgsm", None), 0)
        scores = smoothed_accuracies(margins, margin_scale(classifier, images), test.labels)
        assert scores["clean"] == pytest.approx(expected, abs=1e-4)
        assert scores["fgsm"] <= scores["clean"]
