import copy

import numpy as np
import pytest
import torch

import robustnas
from robustnas import Request, UsageError
from robustnas.attacks.suites import choose_attacks
from robustnas.evaluators.supernet import SupernetMeasurer
from robustnas.evaluators.table import TableMeasurer
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.supernet import Supernet
from robustnas.tables.loading import load_table
from tests.support import CELL, SMALL_DARTS, TINY, journal_of, patterned, same_weights, write_npz

CPU = torch.device("cpu")
SKELETON = Skeleton(4, (3, 8, 8), 3, 4)


@pytest.mark.parametrize("name", ["darts:shared_inputs=true", "nb201"])
def test_a_path_is_measured_alone_and_changes_nothing(data, name):
    space, rng = SPACES.create(name), np.random.default_rng(1)
    supernet = Supernet(space, SKELETON, seed=0)
    before, (a, b) = copy.deepcopy(supernet), (space.decode(space.sample(rng)) for _ in range(2))
    evaluator = SupernetMeasurer(
        supernet, robustnas.load_data(data), choose_attacks(None, "quick"), (4, 16), SKELETON, 0
    )
    first, _, again, low = (
        evaluator(request, CPU) for request in (Request(a), Request(b), Request(a), Request(a, "low"))
    )
    assert (first.metrics, first.passes) == (again.metrics, again.passes)
    assert first.score == pytest.approx(np.mean(list(first.metrics.values())))
    assert low.passes < first.passes
    assert same_weights(supernet, before)
    images = patterned(400)[0]
    supernet.graph = space.shared_graph(a, SKELETON)
    torch.testing.assert_close(supernet.extract(a, [images])(images), supernet(images), atol=0.01, rtol=0.01)
    supernet(images).square().sum().backward()
    used = {layer.name for layer in supernet.graph.layers}
    assert {name.rpartition(".")[0] for name, p in supernet.named_parameters() if p.grad is not None} <= used


@pytest.mark.slow
def test_es_crna_me_merges_and_its_supernet_is_reused(tmp_path, data):
    common = {
        "evaluator": "supernet",
        "data": data,
        "budget": 6,
        "low_images": 12,
        "workers": 1,
        **SMALL_DARTS,
    }
    strategy = "es-crna-me:low_fidelity=8:merge_sample=6:threshold=0.1"
    full = robustnas.search(
        out=tmp_path / "a", strategy=strategy, epochs=2, recipe="supernet-adversarial:steps=1", **common
    )
    groups = full.findings["merging"]["groups"]
    assert len(groups) < sum(map(len, groups.values())) == 12
    assert set(full.best.metrics) == set(groups)
    assert (full.low_fidelity, len(full.findings["surrogate"])) == (8, 3)
    plain = robustnas.search(
        out=tmp_path / "b",
        strategy="es-crna-me:merge=false:surrogate=false",
        supernet=tmp_path / "a",
        **common,
    )
    assert (plain.low_fidelity, len(plain.best.metrics), len(journal_of(tmp_path / "b"))) == (0, 12, 6)
    assert not (tmp_path / "b/supernet.safetensors").exists()
    page = robustnas.report(tmp_path / "a").path.read_text()
    assert "attack correlation" in page
    assert "surrogate fit" in page
    with pytest.raises(UsageError, match="another space"):
        robustnas.search(space="nb201", supernet=tmp_path / "a", **common)
    with pytest.raises(UsageError, match="other images"):
        robustnas.search(supernet=tmp_path / "a", data=write_npz(tmp_path / "other", counts=(80, 8)), **TINY)


def test_the_table_matches_isomorphic_cells_and_simulates_low_fidelity(tmp_path):
    space = SPACES.create("nb201")
    listed = space.decode((1, 0, 0, 3, 0, 0))
    twin = space.decode((1, 0, 0, 0, 3, 0))
    (tmp_path / "t.csv").write_text(f"arch,acc\n{listed},40\n")
    evaluators = [
        TableMeasurer(load_table(tmp_path / "t.csv"), ["acc"], space, Skeleton(), 100, seed)
        for seed in range(300)
    ]
    assert evaluators[0](Request(twin), CPU).score == 40
    assert "no acc" in evaluators[0](Request(CELL), CPU).failure
    low = [evaluator(Request(listed, "low"), CPU).score for evaluator in evaluators]
    assert (np.mean(low), np.std(low)) == pytest.approx((40, np.sqrt(24)), abs=0.7)
