"""The table that comes with the package."""

import csv

import numpy as np
import pytest
import scipy.stats

import robustnas
from robustnas.tables.loading import BUNDLED

with BUNDLED["residual-bench"].open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file))


def test_it_is_whole_and_its_sizes_are_those_of_the_built_networks():
    assert len({row["arch"] for row in ROWS}) == len(ROWS) >= 120
    assert sum(bool(row["cifar10again_robust"]) for row in ROWS) >= 15
    assert all(value for row in ROWS for name, value in row.items() if "again" not in name)
    for row in ROWS[::10]:
        assert sum(each.numel() for each in robustnas.build(row["arch"]).parameters()) == int(row["params"])
        assert int(row["params"]) == pytest.approx(int(row["band"]), rel=0.05)


@pytest.mark.parametrize("part", ["cifar10", "cifar10val", "signs", "signsval"])
def test_no_attack_raises_an_accuracy(part):
    for row in ROWS:
        clean, pgd, cw, robust = (float(row[f"{part}_{key}"]) for key in ("clean", "pgd", "cw", "robust"))
        assert robust <= min(pgd, cw) <= max(pgd, cw) <= clean


@pytest.mark.parametrize("band", ["15000", "60000"])
def test_the_default_proxy_ranks_held_out_rows_above_size(band):
    rows = [row for row in ROWS if (row["half"], row["band"]) == ("held-out", band)]
    scored = robustnas.score_archs([row["arch"] for row in rows], "default,params,macs", image_size=32).rows
    target = [float(row["cifar10_robust"]) for row in rows]
    tau = {
        name: scipy.stats.kendalltau([r.scores[name] for r in scored], target)[0] for name in scored[0].scores
    }
    assert tau["default"] > max(tau["params"], tau["macs"])


def test_a_search_by_its_name_finds_the_best_row(tmp_path):
    found = robustnas.search(
        out=tmp_path,
        space="residual",
        evaluator="table",
        table="residual-bench",
        target="cifar10_robust",
        strategy="random",
        budget=len(ROWS),
    )
    assert found.best.score == np.max([float(row["cifar10_robust"]) for row in ROWS])
