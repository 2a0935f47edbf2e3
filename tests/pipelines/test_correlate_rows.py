import csv

import numpy as np
import pytest
import scipy.stats

import robustnas
from robustnas.tables.agreement import differences
from robustnas.tables.loading import BUNDLED


@pytest.mark.parametrize(
    ("rows", "halves"), [(None, ["held-out"]), ("design", ["design"]), ("all", ["held-out", "design"])]
)
def test_the_rows_that_chose_the_default_proxy_are_left_out(data, rows, halves):
    with BUNDLED["residual-bench"].open() as file:
        wanted = [float(row["cifar10_robust"]) for row in csv.DictReader(file) if row["half"] in halves]
    result = robustnas.correlate(
        "residual-bench", "cifar10_robust", "params", rows=rows, data=data, workers=1
    )
    assert sorted(result.points["targets"]["cifar10_robust"]) == sorted(wanted)


@pytest.mark.parametrize(("target", "own"), [("cifar10again_robust", "cifar10"), ("signs_robust", "signs")])
def test_a_benchmark_is_not_scored_on_the_demonstration_images(target, own):
    with pytest.raises(robustnas.UsageError, match=f"measured on {own}"):
        robustnas.correlate("residual-bench", target)


def test_a_paired_difference_agrees_with_scipy_and_sees_what_two_intervals_hide():
    rng = np.random.default_rng(0)
    target = rng.normal(size=80)
    worse = target + rng.normal(size=80)
    better = worse + 0.3 * target

    def gap(a, b, known):
        return scipy.stats.kendalltau(a, known).statistic - scipy.stats.kendalltau(b, known).statistic

    (found,) = differences({"better": better[None], "worse": worse[None]}, target)
    peer = scipy.stats.bootstrap(
        (better, worse, target), gap, paired=True, method="percentile", n_resamples=500, random_state=0
    )
    assert (found.name, found.against) == ("better", "worse")
    assert found.kendall == pytest.approx(gap(better, worse, target))
    assert found.kendall_interval == pytest.approx(tuple(peer.confidence_interval), abs=0.015)
    assert found.kendall_interval[0] > 0
