"""Warm starts, retries, callbacks and results."""

import dataclasses
import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import robustnas
from robustnas.core.records import Outcome, TermRanking, log_rank_sums
from robustnas.searching import limits
from robustnas.strategies.pareto import fronts
from tests.support import ROOT, TINY, journal_of

STORED = Path(__file__).parent / "stored"
COLD_SCORES = [40, 30, 49, 43, 38, 55, 33, 46, 37]
"""What release 0.1 measured, in order, in the search of which `stored/bayes` is the start."""


@pytest.fixture
def search(data):
    return functools.partial(robustnas.search, space="nb201", budget=6, data=data, **TINY)


def test_bayes_starts_warm_unless_told_not_to_or_begun_cold(tmp_path):
    def scores(name, strategy):
        data = ROOT / "tests/runs/stored/format-1/data"
        options = {"table": STORED / "table.csv", "target": "acc", "budget": 9, "data": data}
        result = robustnas.search(strategy=strategy, out=tmp_path / name, **options)
        return result.warm_start, [record["score"] for record in journal_of(tmp_path / name)]

    shutil.copytree(STORED / "bayes", tmp_path / "old")
    for _ in range(2):
        assert scores("old", "bayes:initial=4") == (None, COLD_SCORES)
    assert scores("cold", "bayes:initial=4:warm=false") == (None, COLD_SCORES)
    assert scores("warm", "bayes:initial=4")[0] == "default"
    assert journal_of(tmp_path / "warm")[0]["arch"].count("nor_conv_3x3") >= 3


def test_a_machine_s_failure_is_reported_and_tried_again(search, tmp_path):
    def objective(arch):
        if (tmp_path / "crowded").exists() and "conv_3x3" in arch:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return arch.count("conv_3x3")

    (tmp_path / "crowded").touch()
    starved = search(evaluator=objective, out=tmp_path / "s")
    assert starved.best.score == 0 < starved.unmeasured
    assert "incomplete" in starved.warnings[-1]
    (tmp_path / "crowded").unlink()
    mended = search(evaluator=objective, out=tmp_path / "s")
    assert (mended.top, mended.warnings) == (search(evaluator=objective).top, starved.warnings[:-1])


def test_a_faulty_device_is_named_in_the_result(search, monkeypatch):
    monkeypatch.setattr(
        "robustnas.execution.resources.device_warnings", lambda device: ["It is off by a pixel."]
    )
    assert "It is off by a pixel." in search(proxy="params").warnings


def test_a_latency_limit_shows_the_time_the_device_and_the_threads(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        limits, "network_latency_ms", lambda network: (network.graph.params / 1000, "onnxruntime")
    )
    command = [
        "search",
        "--space=nb201",
        "--budget=4",
        "--max-latency-ms=8",
        "--data",
        data,
        "--out",
        tmp_path,
    ]
    command += ["--cells=1", "--channels=4", "--device=cpu"]
    result = cli(*command, "--json")
    ms = result["best"]["params"] / 1000
    assert result["latency"] == {
        "ms": ms,
        "device": "cpu",
        "threads": 1,
        "limit_ms": 8,
        "runtime": "onnxruntime",
    }
    for text in (cli(*command), robustnas.report(tmp_path).path.read_text("utf-8")):
        assert f"{ms:.3g} ms" in text
        assert "per image in onnxruntime on cpu, with 1 thread" in " ".join(text.split())


def test_callbacks_see_each_candidate_and_may_stop_the_search(search, tmp_path):
    events = []

    def stop_at_four(event):
        events.append(event)
        if event.step == 4:
            raise KeyboardInterrupt

    options = {"evaluator": len, "out": tmp_path / "s", "tensorboard": tmp_path / "logs"}
    with pytest.raises(KeyboardInterrupt):
        search(callbacks=[stop_at_four], **options)
    found = search(callbacks=stop_at_four, **options)
    assert [event.step for event in events] == [1, 2, 3, 4, 5, 6]
    assert {event.arch: event.metrics["score"] for event in events} == {c.arch: c.score for c in found.top}
    assert events[-1].metrics["best"] == found.best.score
    logged = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("search/score")
    assert [(each.step, each.value) for each in logged] == [(e.step, len(e.arch)) for e in events]


def test_a_result_suits_a_notebook(search):
    found = search(space="darts", proxy="params", budget=60, top=60)
    assert len(repr(found)) < 1000 < len(repr(dataclasses.asdict(found))) / 20
    assert f"params={found.best.params}" in repr(found)
    assert [row["score"] for row in found.records()] == [each.score for each in found.top]
    assert "<table" in found._repr_html_()


def test_a_growing_ranking_equals_ranking_afresh():
    rng, ranking, population = np.random.default_rng(0), TermRanking(), []
    for _ in range(30):
        terms = {name: float(rng.integers(4)) for name in "abc" if rng.random() < 0.7}
        population.append(Outcome("", metrics=terms))
        ranking.add(population[-1])
        expected = log_rank_sums([outcome.metrics for outcome in population])
        assert [ranking.scored(outcome).score for outcome in population] == pytest.approx(expected)


def test_fronts_with_ties_follow_the_definition():
    points = np.random.default_rng(0).integers(3, size=(80, 3)).astype(float)
    left = set(range(80))
    for front in fronts(points):
        beaten = {
            a for a in left for b in left if (points[b] >= points[a]).all() and (points[b] > points[a]).any()
        }
        assert set(front) == left - beaten
        left = beaten
    assert not left
