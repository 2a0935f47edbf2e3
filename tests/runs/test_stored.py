"""Folders that earlier releases wrote. They are never regenerated: a new format gets a new folder."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import robustnas
from robustnas.attacks.suites import choose_attacks
from robustnas.evaluators.supernet import SupernetMeasurer
from robustnas.networks.weights import read_tensor_file
from robustnas.spaces.base import SPACES
from robustnas.training.supernets import read_supernet
from tests.support import journal_of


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


def test_an_unfinished_search_resumes(cli):
    before = journal_of(Path("unfinished-search"))
    assert repeat(cli, "unfinished-search")["evaluations"] == 8
    after = journal_of(Path("unfinished-search"))
    assert after[: len(before)] == before
    assert len({(record["arch"], record["fidelity"]) for record in after}) == len(after)


def test_an_unfinished_training_resumes(cli):
    history = read_tensor_file(Path("unfinished-training/checkpoint.safetensors"), "checkpoint")[1]["history"]
    result = repeat(cli, "unfinished-training")
    assert 0 < len(history["epochs"]) < len(result["epochs"])
    assert result["epochs"][: len(history["epochs"])] == history["epochs"]
    assert result["epochs"][-1]["loss"] < history["epochs"][-1]["loss"] / 2
