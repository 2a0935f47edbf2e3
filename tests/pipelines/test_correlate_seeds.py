import numpy as np
import pytest
import scipy.stats

import robustnas
from robustnas.spaces.base import SPACES
from tests.support import TINY


def test_seeds_vary_the_proxy_on_the_same_rows(cli, tmp_path, data):
    space, rng = SPACES.create("nb201"), np.random.default_rng(0)
    drawn = (space.decode(space.sample(rng)) for _ in range(10))
    archs = [arch for arch in drawn if "none" not in arch.rpartition("+")[2]]
    targets = rng.permutation(len(archs))
    (tmp_path / "t.csv").write_text(
        "arch,pgd\n" + "".join(f"{a},{t}\n" for a, t in zip(archs, targets, strict=True))
    )
    settings = {"data": data, "workers": 1, **TINY}
    result = robustnas.correlate(tmp_path / "t.csv", "pgd", "grad_norm:batch=4", seeds=3, seed=1, **settings)
    expected = []
    for seed in (1, 2, 3):
        rows = robustnas.score_archs(archs, "grad_norm:batch=4", seed=seed, **settings).rows
        expected.append(
            scipy.stats.kendalltau([row.scores["grad_norm:batch=4"] for row in rows], targets).statistic
        )
    found = result.proxies["grad_norm:batch=4"]
    assert len(set(expected)) > 1
    assert found.kendall_by_seed == pytest.approx(expected)
    assert (found.kendall, found.kendall_deviation) == pytest.approx(
        (np.mean(expected), np.std(expected, ddof=1))
    )
    assert found.kendall_interval[0] < found.kendall < found.kendall_interval[1]
    assert result.proxies["params"].kendall_deviation == 0
