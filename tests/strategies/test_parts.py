import itertools

import numpy as np
import pytest

import robustnas
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.catalogue import tidy_arch
from robustnas.strategies.domain import Constraints, Domain
from robustnas.strategies.gaussian_process import GaussianProcess
from robustnas.strategies.merging import merge_evaluations, merge_groups
from robustnas.strategies.pareto import crowding, fronts
from robustnas.tables.agreement import kendall, nearly_constant
from robustnas.tables.loading import load_table
from tests.support import journal_of


def test_the_paper_s_table_6_follows_from_its_table_5():
    correlation = np.eye(12)
    for (a, b), tau in {
        (0, 3): 1,
        (0, 2): 0.8,
        (1, 5): 0.95,
        (2, 3): 0.8,
        (2, 4): 0.8,
        (8, 11): 0.74,
        (9, 11): 0.74,
    }.items():
        correlation[a, b] = correlation[b, a] = tau
    groups = merge_groups(correlation.tolist(), 0.7)
    assert [group for group in groups.values() if len(group) > 1] == [[0, 2, 3], [1, 5], [8, 11]]
    assert len(groups) == 8


@pytest.mark.parametrize("fitted", [False, True])
def test_coefficients_with_constant_and_zero_columns(fitted):
    a = np.array([0.0, 0.2, 0.4, 0.8])
    columns = np.column_stack([a, a / 2, np.zeros(4), np.full(4, 0.3), a[::-1]])
    merging = merge_evaluations("abcde", columns, fitted=fitted)
    tolerance = 0.06 if fitted else 1e-9
    assert merging.coefficients == pytest.approx({"a": 1.5, "c": 1, "d": 1, "e": 1}, abs=tolerance)
    estimate = sum(w * columns[:, "abcde".index(name)] for name, w in merging.weights())
    np.testing.assert_allclose(estimate, columns.mean(axis=1), rtol=tolerance)


def test_an_evaluation_that_its_representative_cannot_predict_is_taken_back():
    steady = np.linspace(0.5, 0.6, 10)
    columns = np.column_stack([steady, steady / 2, np.linspace(0, 1, 10) ** 12])
    assert merge_evaluations("abc", columns, fitted=False).groups == {"a": ["a", "b", "c"]}
    assert merge_evaluations("abc", columns).groups == {"a": ["a", "b"], "c": ["c"]}


def test_merging_on_nas_bench_201_r(inputs):
    table = load_table(inputs / "tables/nb201r_cifar10.csv")
    columns = {name: table.column(name) for name in table.names}
    columns = {name: values for name, values in columns.items() if not nearly_constant(values)}
    values = np.column_stack(list(columns.values()))[np.random.default_rng(0).permutation(len(table.archs))]
    merging = merge_evaluations(list(columns), values[:20])
    estimate = sum(weight * values[20:, list(columns).index(name)] for name, weight in merging.weights())
    assert len(merging.groups) <= 2 * len(columns) / 3
    assert kendall(estimate, values[20:].mean(axis=1)) >= 0.9


@pytest.mark.parametrize("shared", [False, True])
def test_crossover_and_mutation_give_valid_cells(shared):
    space, rng = SPACES.create(f"darts:shared_inputs={shared}"), np.random.default_rng(0)
    domain, genes, repeats = Domain(space, Skeleton(), Constraints()), space.sample(rng), 0
    for _ in range(200):
        genes = domain.mutate(domain.cross(genes, space.sample(rng), rng), rng, 3)
        assert space.encode(tidy_arch(space.decode(genes))) == genes
        repeats += sum(a == b for a, b in zip(genes[1::4], genes[3::4], strict=True))
    assert (repeats > 0) == shared


def test_fronts_equal_brute_force():
    points = np.random.default_rng(0).integers(5, size=(60, 3)).astype(float)
    left = set(range(60))
    for front in fronts(points):
        beaten = {
            a
            for a, b in itertools.permutations(left, 2)
            if (points[b] >= points[a]).all() and (points[b] > points[a]).any()
        }
        assert set(front) == left - beaten
        left = beaten
    assert not left
    assert crowding(np.array([[0.0, 1], [1, 1], [4, 1], [3, 1]])).tolist() == [np.inf, 0.75, np.inf, 0.75]


def test_the_gaussian_process_interpolates_and_doubts_far_points():
    x = np.linspace(0, 3, 12)[:, None]
    mean, deviation = GaussianProcess(x, np.sin(x[:, 0]), 1.0).predict(np.array([[1.5], [30.0]]))
    assert mean[0] == pytest.approx(np.sin(1.5), abs=0.03)
    assert deviation[1] > 5 * deviation[0]


def test_a_warm_start_begins_with_the_proxy_s_favourites(tmp_path, inputs):
    table = {"table": inputs / "tables/nasrobbench201_cifar10.csv", "target": "pgd_eps8"}
    robustnas.search(out=tmp_path, strategy="bayes", proxy="params", budget=3, **table)
    assert min(record["params"] for record in journal_of(tmp_path)) > 800_000
