import csv
import json
import shutil
import subprocess
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import tomli_w
from torch import nn

import robustnas
from robustnas.commands.candidates import parse_candidates
from robustnas.core.notices import collecting
from robustnas.models.architectures import resolve_arch
from robustnas.pipelines.compare.trials import Comparison, SeedResult
from tests.support import CELL, COMMAND, ROOT, write_npz

BRIEF = "fast:epochs=1:epoch_images=48:batch_size=16:shift=0:validation_images=2"
NARROW, WIDE = "small-resnet:channels=2", "small-resnet:channels=4"


@pytest.fixture(scope="module")
def compared(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    settings = {"recipe": BRIEF, "eps": "2/255", "attacks": "clean,fgsm", "data": data, "workers": 1}
    return robustnas.compare(
        {"narrow": NARROW, "wide_50%": WIDE}, seeds=3, seed=5, out=out, **settings
    ), settings


def test_means_intervals_and_differences_are_scipy_s(compared):
    result, _ = compared
    narrow, wide = (np.array([run.accuracy["clean"] for run in row.runs]) for row in result.rows)
    assert len({*narrow}) > 1 and len({*(wide - narrow)}) > 1
    assert result.rows[0].accuracy["clean"] == pytest.approx(narrow.mean())
    expected = scipy.stats.ttest_1samp(narrow, 0).confidence_interval()
    assert result.rows[0].intervals["clean"] == pytest.approx(np.clip(expected, 0, 1))
    (difference,) = result.differences
    assert (difference.name, difference.against, difference.seeds) == ("wide_50%", "narrow", [5, 6, 7])
    assert difference.accuracy["clean"] == pytest.approx((wide - narrow).mean())
    expected = scipy.stats.ttest_rel(wide, narrow).confidence_interval()
    assert difference.intervals["clean"] == pytest.approx(np.clip(expected, -1, 1))


def test_a_seed_s_figures_are_those_of_train_with_that_seed(compared, data, tmp_path):
    run = compared[0].rows[1].runs[2]
    alone = robustnas.train(
        "small-resnet", channels=4, recipe=BRIEF, eps="2/255", seed=7, data=data, out=tmp_path
    )
    assert run.accuracy["clean"] == alone.accuracy["clean"]
    assert all(
        a.equal(b)
        for a, b in zip(*(robustnas.load(m).parameters() for m in (run.model, alone.model)), strict=True)
    )


def test_every_format_has_the_means_the_differences_and_the_radius(compared):
    result, _ = compared
    texts = {name: path.read_text("utf-8") for name, path in result.tables.items()}
    mean, gap = 100 * result.rows[1].accuracy["fgsm"], 100 * result.differences[0].accuracy["fgsm"]
    row = list(csv.DictReader(texts["csv"].splitlines()))[1]
    wanted = [
        mean,
        100 * result.rows[1].intervals["fgsm"][0],
        gap,
        100 * result.differences[0].intervals["fgsm"][1],
    ]
    headings = ("fgsm (%)", "fgsm low (%)", "fgsm difference (%)", "fgsm difference high (%)")
    assert [float(row[heading]) for heading in headings] == pytest.approx(wanted, abs=0.006)
    assert (row["Difference from"], row["fgsm radius"]) == ("narrow", "l∞ 2/255")
    assert f"| {mean:.2f} ± " in texts["markdown"] and f"| {gap:+.2f} ± " in texts["markdown"]
    assert r"wide\_50\% $-$ narrow &" in texts["latex"] and rf"{mean:.2f} $\pm$" in texts["latex"]
    assert all("2/255" in text for text in texts.values())
    assert result.records()[1]["fgsm"] == result.rows[1].accuracy["fgsm"]


def test_a_repeat_may_rename_and_measures_only_a_model_that_was_replaced(compared, tmp_path):
    result, settings = compared
    out = Path(shutil.copytree(result.tables["csv"].parent, tmp_path / "copy"))
    shutil.copy(out / "model-1/model.safetensors", out / "model-1-seed-6/model.safetensors")
    again = robustnas.compare([f"a={NARROW}", f"b (ours)={WIDE}"], seeds=3, seed=5, out=out, **settings)
    assert [row.name for row in again.rows] == ["a", "b (ours)"]
    assert [row.accuracy for row in again.rows] == [row.accuracy for row in result.rows]
    assert (out / "journal.jsonl").read_text().count("\n") == 7
    assert Path(again.rows[0].runs[1].model).read_bytes() == Path(result.rows[0].runs[1].model).read_bytes()
    with pytest.raises(robustnas.UsageError, match="--seeds"):
        robustnas.compare([NARROW, WIDE], seeds=2, seed=5, out=out, **settings)


def test_each_entrant_has_its_own_size(trained):
    genotype = resolve_arch("darts_v2")
    given = [trained, genotype, "deep=darts_v2:cells=5", f"{trained}:channels=6", "darts_v2", "darts_v2"]
    with collecting() as notices:
        specs = parse_candidates(given, (2, 8))
    assert [each.size for each in specs.values()] == [(1, 4), (2, 8), (5, 8), (1, 6), (2, 8), (2, 8)]
    assert list(specs)[1:3] == [genotype, "deep"] and list(specs)[-1] == "darts_v2 (2)"
    assert "do not apply to" in notices.warnings[0]
    assert parse_candidates([trained], (2, None))[str(trained)].size == (2, 4)
    for mistake, cause in (("resnet18:cells=3", "no effect"), ("darts_v2:cells=few", "whole number")):
        with pytest.raises(robustnas.UsageError, match=cause):
            parse_candidates([mistake], (None, None))


def test_outside_models_take_part_at_the_recipe_s_radius(tmp_path, data):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\ndef make():\n    return nn.Sequential(nn.Flatten(), nn.Linear(192, 4))\n"
    )
    module = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(48, 4))
    entrants = [f"linear={tmp_path / 'nets.py'}:make", module]
    result = robustnas.compare(
        entrants, recipe=f"{BRIEF}:eps=2/255", data=data, out=tmp_path / "out", workers=1
    )
    assert [(row.name, row.params) for row in result.rows] == [("linear", 772), ("Sequential", 196)]
    assert set(result.radii.values()) == {"", "l∞ 2/255"}
    images, labels = robustnas.load_data(data).test.tensors()
    right = robustnas.load(result.rows[0].model)(images).argmax(1) == labels
    assert result.rows[0].accuracy["clean"] == pytest.approx(right.float().mean())


def test_failures_are_named_and_never_averaged(cli, tmp_path, data, monkeypatch):
    failing = {(0, 1), (1, 0), (1, 1), (1, 2)}

    def trial(self, item, device):
        (number, seed), _ = item
        if (number, seed) in failing:
            return SeedResult(seed, failure="it diverged"), b""
        return SeedResult(seed, accuracy={"clean": 0.5 + seed / 10}), b"weights"

    monkeypatch.setattr(Comparison, "__call__", trial)
    command = [
        "compare",
        f"a={NARROW}",
        f"b={WIDE}",
        "--seeds=3",
        "--attacks=clean",
        "--data",
        data,
        "--workers=1",
    ]
    result = cli(*command, "--out", tmp_path / "some", "--json")
    assert result["rows"][0]["accuracy"] == {"clean": None} and result["rows"][0]["mean"] is None
    assert (result["rows"][1]["failure"], result["differences"]) == ("it diverged", [])
    assert "a: Seed 1 failed, so there are no means: it diverged" in result["warnings"]
    assert "| failed | failed | 0 |" in (tmp_path / "some/table.md").read_text("utf-8")
    failing |= {(0, 0), (0, 2)}
    assert "Every candidate failed" in cli(*command, "--out", tmp_path / "all", status=1)


def test_a_folder_of_the_first_release_resumes_as_it_was_made(tmp_path, data, trained):
    """That release resized a trained candidate, and attacked at 8/255 whatever the recipe said."""
    settings = {"recipe": f"{BRIEF}:eps=2/255", "data": data, "out": tmp_path, "workers": 1}
    robustnas.compare(
        [f"{trained}:channels=2", f"{CELL}:cells=1:channels=2"], suite="quick:eps=8/255", **settings
    )
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(
        json.dumps({"format": 1, "kind": "compare", "settings": manifest["settings"]})
    )
    row = {"name": "x", "arch": CELL, "params": 1, "macs": 1, "model": "m", "intervals": {}, "mean": 0.25}
    row |= {"accuracy": {"clean": 0.5, "fgsm": 0.25, "pgd-linf": 0.0}, "warnings": [], "failure": None}
    (tmp_path / "journal.jsonl").write_text(
        "".join(json.dumps({"place": n, "row": row}) + "\n" for n in (0, 1))
    )
    result = robustnas.compare([trained, CELL], cells=1, channels=2, **settings)
    assert [each.accuracy for each in result.rows] == [row["accuracy"]] * 2
    assert result.radii["fgsm"] == "l∞ 8/255"


@pytest.mark.slow
def test_one_config_file_gives_the_same_latex_table_after_a_kill(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tomllib.loads((ROOT / "examples/compare.toml").read_text("utf-8"))
    config |= {
        "data": str(write_npz(tmp_path / "data", (1, 8, 8))),
        "recipe": BRIEF,
        "epochs": 1,
        "images": 4,
    }
    config["archs"] = [arch.replace("cells=3:channels=8", "cells=1:channels=2") for arch in config["archs"]]
    (tmp_path / "compare.toml").write_text(tomli_w.dumps(config | {"workers": 1}))
    journal = tmp_path / config["out"] / "journal.jsonl"
    with subprocess.Popen(
        [*COMMAND, "compare", "--config", "compare.toml"], stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (journal.exists() and journal.read_bytes().count(b"\n") >= 2):
            time.sleep(0.01)
        process.kill()
    assert 2 <= journal.read_bytes().count(b"\n") < 9
    table = cli("compare", "--config", "compare.toml")
    assert table == cli("compare", "--config", "compare.toml", "--out", "unbroken")
    names = [line.partition(" &")[0] for line in table.splitlines() if r" $\pm$ " in line and line[0] != "%"]
    assert names == [
        *("Narrow ResNet", "Small ResNet", "DARTS"),
        *("Small ResNet $-$ Narrow ResNet", "DARTS $-$ Narrow ResNet"),
    ]
    assert "Mean of quick" in table and "Mean of comprehensive" in table
