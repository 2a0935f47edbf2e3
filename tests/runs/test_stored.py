"""Folders that earlier releases wrote. They are never regenerated: a new format gets a new folder."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import robustnas
from robustnas.attacks.suites import choose_attacks
from robustnas.evaluators.proxy import ProxyMeasurer
from robustnas.evaluators.supernet import SupernetMeasurer
from robustnas.networks.weights import read_tensor_file
from robustnas.spaces.base import SPACES
from robustnas.training.learner import Learner
from robustnas.training.supernets import read_supernet
from tests.support import journal_of


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda name: monkeypatch.chdir(
        shutil.copytree(Path(__file__).parent / "stored" / name, tmp_path / name)
    )


def read(path):
    return json.loads(Path(path).read_text())


def command_of(folder):
    return shlex.split(read(f"{folder}/run.json")["command"])[1:]


def accuracies(result):
    return [row["accuracy"] for row in result.get("rows", [result])]


class TestFormat1:
    @pytest.fixture(autouse=True)
    def stored(self, enter):
        enter("format-1")

    @pytest.mark.slow
    def test_a_run_opens_whole(self, cli, monkeypatch):
        result = read("run/result.json")
        measured = robustnas.evaluate_saved("run", "clean", data="data")
        assert measured.accuracy["clean"] == result["accuracy"]["clean"] > 0.5
        assert robustnas.analyze("run").candidates == result["search"]["evaluations"]
        assert "Merged evaluations" in robustnas.report("run").path.read_text("utf-8")
        monkeypatch.setattr(Learner, "step", lambda *_: pytest.fail("it trained again"))
        assert cli(*command_of("run"), "--json")["accuracy"] == result["accuracy"]

    def test_a_supernet_gives_its_recorded_accuracy(self):
        data, attacks = robustnas.load_data("data", reader="1"), choose_attacks("clean", None)
        supernet = read_supernet(Path("run/search/supernet.safetensors"), SPACES.create("nb201"), data)[0]
        evaluator = SupernetMeasurer(supernet, data, attacks, (16, 16), supernet.skeleton, seed=0)
        best = read("run/search/result.json")["best"]
        assert (
            evaluator(robustnas.Request(best["arch"]), torch.device("cpu")).score == best["metrics"]["clean"]
        )

    def test_an_unfinished_search_resumes(self, cli, monkeypatch):
        measured, measure = [], ProxyMeasurer.measure

        def noting(self, request, device):
            measured.append((request.arch, request.fidelity))
            return measure(self, request, device)

        monkeypatch.setattr(ProxyMeasurer, "measure", noting)
        before = journal_of(Path("unfinished-search"))
        result = cli(*command_of("unfinished-search"), "--json")
        # The five that were stored are five of the eight candidates, and none was bounded again.
        stored = {record["arch"] for record in before}
        bounded = {arch for arch, fidelity in measured if fidelity == "bound"}
        assert (len(stored), len(bounded), len(stored | bounded), result["evaluations"]) == (5, 3, 8, 8)
        assert journal_of(Path("unfinished-search"))[:5] == before
        # What 2b9bab1 itself gets when it finishes this folder.
        assert [each["score"] for each in result["top"]] == pytest.approx([-1849.2965, -16719.544], rel=1e-3)
        assert result["best"]["arch"] == before[3]["arch"]

    def test_an_unfinished_training_resumes(self, cli):
        history = read_tensor_file(Path("unfinished-training/checkpoint.safetensors"), "checkpoint")[1][
            "history"
        ]
        result = cli(*command_of("unfinished-training"), "--json")
        assert 0 < len(history["epochs"]) < len(result["epochs"])
        assert result["epochs"][: len(history["epochs"])] == history["epochs"]
        assert result["epochs"][-1]["loss"] < history["epochs"][-1]["loss"] / 2


class TestFormat1b:
    @pytest.fixture(autouse=True)
    def stored(self, enter):
        enter("format-1b")

    @pytest.mark.parametrize(
        "name", ["run", "search", "supernet", "compare", "traced", "evaluate", "transfer"]
    )
    @pytest.mark.slow
    def test_a_finished_folder_gives_its_result_without_new_work(self, name, cli, monkeypatch):
        stored, journals = (
            read(f"{name}/result.json"),
            {f: f.read_bytes() for f in Path(name).rglob("*.jsonl")},
        )
        assert robustnas.report(name).path.stat().st_size
        monkeypatch.setattr(Learner, "step", lambda *_: pytest.fail("it trained again"))
        for _ in range(2):  # the second time, the manifest is an upgraded one
            result = cli(*command_of(name), "--json")
            assert (
                result["top"] == stored["top"]
                if "top" in stored
                else accuracies(result) == accuracies(stored)
            )
        assert read(f"{name}/run.json")["format"] == 2
        assert {file: file.read_bytes() for file in journals} == journals

    @pytest.mark.parametrize("name", ["run", "proxy-run", "training", "compare"])
    def test_an_interrupted_folder_ends_as_in_its_release(self, name, cli):
        folder = Path(f"unfinished-{name}")
        expected, result = (
            read("finished-by-the-release.json")[folder.name],
            cli(*command_of(folder), "--json"),
        )
        epochs = read(folder / "train/result.json")["epochs"] if "run" in name else result.get("epochs", [])
        # Processors round differently, most of all in bfloat16.
        assert [each["loss"] for each in epochs] == pytest.approx(expected["losses"], rel=0.01)
        assert accuracies(result) == [pytest.approx(each, abs=0.11) for each in expected["accuracy"]]

    @pytest.mark.parametrize(
        "name", ["unfinished-run", "unfinished-training", "unfinished-compare", "evaluate"]
    )
    @pytest.mark.parametrize("change", ["--eps=2/255", "--seed=5"])
    def test_other_settings_are_still_refused(self, name, change, cli):
        assert "other settings" in cli(*command_of(name), change, status=2)

    @pytest.mark.parametrize("model", ["run", "traced", "traced.onnx"])
    def test_a_model_is_tested_on_its_own_test_split(self, model):
        stored = read(f"{Path(model).stem}/result.json")["evaluation"]
        measured = robustnas.evaluate_saved(model, "clean", data="photos", split="test")
        assert (measured.images, measured.confusion) == (stored["images"], stored["confusion"])

    def test_a_supernet_is_reused_and_a_model_trains_further(self):
        options = {"data": "photos", "cells": 1, "channels": 2, "workers": 1}
        found = robustnas.search(
            supernet="supernet", space="nb201", attacks="clean,fgsm", budget=4, **options
        )
        assert found.best.score == read("supernet/result.json")["best"]["score"]
        further = robustnas.train(init="traced", data="photos", epochs=1, lr=1e-9, out="further")
        assert further.evaluation.images == read("traced/result.json")["evaluation"]["images"]
