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
from robustnas.training.supernets import read_supernet
from tests.support import ROOT, journal_of


@pytest.fixture(
    autouse=True, params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda p: p.name
)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def read(path):
    return json.loads(Path(path).read_text())


def repeat(cli, folder):
    return cli(*shlex.split(read(f"{folder}/run.json")["command"])[1:], "--json")


def test_a_run_opens_whole():
    result = read("run/result.json")
    measured = robustnas.evaluate_saved("run", "clean", data="data")
    assert measured.accuracy["clean"] == result["accuracy"]["clean"] > 0.5
    assert robustnas.analyze("run").candidates == result["search"]["evaluations"]
    assert "Merged evaluations" in robustnas.report("run").path.read_text("utf-8")


def test_a_supernet_gives_its_recorded_accuracy():
    data, attacks = robustnas.load_data("data"), choose_attacks("clean", None)
    supernet = read_supernet(Path("run/search/supernet.safetensors"), SPACES.create("nb201"), data)[0]
    evaluator = SupernetMeasurer(supernet, data, attacks, (16, 16), supernet.skeleton, seed=0)
    best = read("run/search/result.json")["best"]
    assert evaluator(robustnas.Request(best["arch"]), torch.device("cpu")).score == best["metrics"]["clean"]


def test_an_unfinished_search_resumes(cli, monkeypatch):
    measured, measure = [], ProxyMeasurer.measure

    def noting(self, request, device):
        measured.append((request.arch, request.fidelity))
        return measure(self, request, device)

    monkeypatch.setattr(ProxyMeasurer, "measure", noting)
    before = journal_of(Path("unfinished-search"))
    result = repeat(cli, "unfinished-search")
    # The five that were stored are five of the eight candidates, and none was bounded again.
    stored = {record["arch"] for record in before}
    bounded = {arch for arch, fidelity in measured if fidelity == "bound"}
    assert (len(stored), len(bounded), len(stored | bounded), result["evaluations"]) == (5, 3, 8, 8)
    assert journal_of(Path("unfinished-search"))[:5] == before
    # What release 0.1 itself gets when it finishes this folder.
    assert [each["score"] for each in result["top"]] == pytest.approx([-1849.2965, -16719.544], rel=1e-3)
    assert result["best"]["arch"] == before[3]["arch"]


def test_a_run_without_out_finds_the_folder_of_release_0_1(monkeypatch):
    def stop(folder, kind):
        raise InterruptedError(folder.name)

    shutil.copytree(ROOT / "tests/jobs/stored/runs", "runs")
    monkeypatch.setattr("robustnas.runs.folder.write_config", stop)
    with pytest.raises(InterruptedError, match="data-795adf"):
        robustnas.run(data="data", method="zcp", max_params=90_000)
    with pytest.raises(InterruptedError, match=r"data-(?!795adf)"):
        robustnas.run(data="data", method="zcp", max_params=80_000)


def test_an_unfinished_training_resumes(cli):
    history = read_tensor_file(Path("unfinished-training/checkpoint.safetensors"), "checkpoint")[1]["history"]
    result = repeat(cli, "unfinished-training")
    assert 0 < len(history["epochs"]) < len(result["epochs"])
    assert result["epochs"][: len(history["epochs"])] == history["epochs"]
    assert result["epochs"][-1]["loss"] < history["epochs"][-1]["loss"] / 2
