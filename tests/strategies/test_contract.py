"""What every registered strategy must do, in every space and with every evaluator."""

import csv
import itertools

import numpy as np
import pytest

import robustnas
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.catalogue import arch_key, cost_of, tidy_arch
from robustnas.strategies.base import STRATEGIES
from tests.support import TINY, journal_of

pytestmark = pytest.mark.parametrize("strategy", STRATEGIES.names())
NB201 = SPACES.create("nb201")


def write_table(path, archs, value):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("arch", "acc"), *((arch, value(NB201.encode(arch))) for arch in archs)])
    return path


def measured(out):
    return [record for record in journal_of(out) if record["fidelity"] == "full"]


@pytest.fixture(scope="module")
def cells():
    return list(
        {NB201.key(arch): arch for arch in map(NB201.decode, itertools.product((1, 2, 3), repeat=6))}.values()
    )


@pytest.mark.parametrize(
    ("space", "most", "skips"), [("darts", 9_000, 2), ("nb201", 12_000, 1), ("wrn:cell=true", 200_000, None)]
)
def test_candidates_are_valid_distinct_and_within_limits(tmp_path, data, strategy, space, most, skips):
    size = {"cells": 3, "channels": 4}
    strategy += ":candidates=20:warm_candidates=20" * (strategy == "bayes")
    result = robustnas.search(
        out=tmp_path,
        space=space,
        strategy=strategy,
        budget=15,
        max_params=most,
        skips=skips,
        data=data,
        **size,
    )
    archs = [record["arch"] for record in measured(tmp_path)]
    assert result.evaluations == len(archs) == len(set(map(arch_key, archs))) == 15
    assert all(
        tidy_arch(arch) == arch and cost_of(arch, Skeleton(4, (3, 8, 8), **size)).params <= most
        for arch in archs
    )
    assert skips is None or {SPACES.create(space).skips(arch) for arch in archs} == {skips}
    assert result.best.score == max(record["score"] or -np.inf for record in measured(tmp_path))


def test_failures_are_survived_and_a_resume_equals_an_unbroken_run(tmp_path, cells, strategy):
    table = write_table(
        tmp_path / "t.csv", cells, lambda genes: "" if genes[0] == 2 else 3 * sum(genes) + genes[5]
    )
    options = {"table": table, "target": "acc", "strategy": strategy, "budget": 26, "top": 26}
    whole = robustnas.search(out=tmp_path / "a", **options)
    assert 0 < whole.failures == sum(candidate.score is None for candidate in whole.top[-whole.failures :])
    lines = (tmp_path / "a/journal.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "a/journal.jsonl").write_text("".join(lines[:-9]) + lines[-9][:40])
    assert robustnas.search(out=tmp_path / "a", **options).top == whole.top
    assert len(journal_of(tmp_path / "a")) == len(lines)


def test_a_small_space_stops_the_search(tmp_path, cells, strategy):
    table = write_table(tmp_path / "t.csv", cells[::60][:4], sum)
    result = robustnas.search(table=table, target="acc", strategy=strategy, budget=50)
    assert (result.evaluations, result.best.score) == (
        4,
        max(sum(NB201.encode(arch)) for arch in cells[::60][:4]),
    )
    assert "exhausted" in result.stopped


def test_later_candidates_are_better(tmp_path, strategy):
    robustnas.search(out=tmp_path, space="wrn", proxy="params", strategy=strategy, budget=60)
    scores = np.log([record["score"] for record in measured(tmp_path)])
    learns = strategy not in ("random", "nsga2")  # nsga2 wants small networks as much as high scores
    assert (scores[-20:].mean() - scores[:10].mean() > 0.7) == learns


@pytest.mark.parametrize("evaluator", ["supernet", "train"])
def test_the_evaluators_that_train(data, strategy, evaluator):
    strategy += ":low_fidelity=3:merge_sample=3" * (strategy == "es-crna-me")
    attacks = {"attacks": "clean,fgsm"} if evaluator == "supernet" else {}
    result = robustnas.search(
        space="nb201",
        evaluator=evaluator,
        strategy=strategy,
        budget=3,
        epochs=1,
        workers=1,
        data=data,
        **attacks,
        **TINY,
    )
    assert result.evaluations == 3
    assert 0 < result.best.score <= result.best.metrics["clean"] <= 1
