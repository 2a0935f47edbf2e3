import hashlib
import json
import zipfile

import numpy as np
import pytest
import scipy.stats

from robustnas import UsageError
from robustnas.core import limits
from robustnas.core.downloads import Remote
from robustnas.spaces.catalogue import arch_key, tidy_arch
from robustnas.tables import loading
from robustnas.tables.agreement import agreement, nearly_constant
from robustnas.tables.loading import load_table, read_arch_list
from tests.support import CELL, DEAD_BRANCH

ARCHS = [CELL, DEAD_BRANCH, tidy_arch("darts_v2")]
CLEAN = f'arch,pgd_eps8\n{CELL},41.125\n{DEAD_BRANCH},\n"{ARCHS[2]}",-0.5\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("Results for the paper,\n,\n" + CLEAN.replace("arch,pgd_eps8", "Arch, PGD eps8") + ",\n\n").encode(
            "utf-8-sig"
        ),
        f"sep=;\narch;pgd_eps8;\n{CELL};41,125 %;\n{DEAD_BRANCH};#N/A;\n{ARCHS[2]};\u22120,5;\n".encode(),
    ],
)
def test_a_saved_table_reads_as_the_clean_one(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    table = load_table(tmp_path / "t.csv")
    assert table.archs == read_arch_list(tmp_path / "t.csv", tidy_arch) == ARCHS
    np.testing.assert_equal(table.column("pgd_eps8"), [41.125, np.nan, -0.5])


def test_a_list_of_architectures(tmp_path):
    (tmp_path / "archs.txt").write_text(
        f"\ufeff# mine\r\n{CELL}\r\n\r\n  {DEAD_BRANCH} \r\n{ARCHS[2]}", "utf-8"
    )
    assert read_arch_list(tmp_path / "archs.txt", tidy_arch) == ARCHS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"cell,x\n{CELL},1\n", "no column named arch"),
        (f"arch,x\n{CELL},1\nTotal,1\n", "line 3: Unknown architecture 'Total'"),
        (f"arch,x\n{CELL},high\n", "line 2: 'high' in 'x' is not a number"),
        (f"arch;x\n{CELL};1.5\n{CELL};2,5\n", "mixes decimal points"),
        (f"arch,x,X\n{CELL},1,2\n", "2 columns named 'x'"),
        (f"arch,y\n{CELL},1\n", "Unknown column"),
        (f"arch,x\n{ARCHS[2]},1\n", "more cells than the header"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_bad_tables_name_their_fault(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_table(tmp_path / "t.csv").column("x")


@pytest.mark.parametrize("limit", ["TABLE_ROWS", "TABLE_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    (tmp_path / "t.csv").write_text(CLEAN)
    with pytest.raises(UsageError, match="over the limit"):
        load_table(tmp_path / "t.csv")


def test_benchmarks_download_by_name(server, monkeypatch):
    folder, address = server
    edges = [["sep_conv_3x3", 0], ["skip_connect", 1]]
    genotype = {"normal": edges, "normal_concat": [2], "reduce": edges, "reduce_concate": [2]}
    record = {"net": {"genotype": genotype}, "max_test_top1_original": 75.4, "max_test_top1_adv": 41.99}
    with zipfile.ZipFile(folder / "zcp.zip", "w") as archive:
        archive.writestr(
            "exps/NAS-RF/robust_arch_dataset/robust_bench_seed_0_1000.json", json.dumps([record])
        )
    results = {"": ["cifar10#val_acc", "cifar100#val_pgd_8_acc"], "0": [0.7, 0.25], "1": "0"}
    (folder / "NAS-RobBench-201_html.json").write_text("acc=" + json.dumps(results))
    (folder / "ops.json").write_text('arch=["324103","324103"]')
    for name, remotes in list(loading.DOWNLOADS.items()):
        digests = {
            remote.name: hashlib.sha256((folder / remote.name).read_bytes()).hexdigest() for remote in remotes
        }
        monkeypatch.setitem(
            loading.DOWNLOADS,
            name,
            tuple(Remote(f"{address}/{f}", f"sha256:{d}") for f, d in digests.items()),
        )
    assert load_table("tiny-robustbench").column("pgd_eps8").tolist() == [41.99]
    table = load_table("NAS-RobBench-201")
    assert (table.archs, table.column("clean").tolist(), table.column("cifar100_pgd_eps8").tolist()) == (
        [CELL],
        [70],
        [25],
    )


def test_nas_bench_201_r(tmp_path):
    meta = {
        "ids": {"7": {"nb201-string": CELL, "isomorph": "7"}},
        "epsilons": {"aa_apgd-ce@Linf": [0.5, 8.0]},
    }
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    (tmp_path / "cifar10").mkdir()
    for key, value in (("clean", 0.9), ("aa_apgd-ce@Linf", [0.5, 0.01])):
        (tmp_path / f"cifar10/{key}_accuracy.json").write_text(
            json.dumps({"cifar10": {key: {"accuracy": {"7": value}}}})
        )
    table = load_table(tmp_path)
    assert [table.column(name)[0] for name in ("clean", "apgd_eps0.5", "apgd_eps8")] == [90, 50, 1]


@pytest.mark.parametrize(
    ("file", "converted"),
    [
        ("NAS-RobBench-201_html.json", "nasrobbench201_cifar10.csv"),
        ("robust_bench_seed_0_1000.json", "tiny_robustbench.csv"),
    ],
)
def test_the_authors_files_match_the_converted_tables(inputs, file, converted):
    ours, theirs = load_table(inputs / "tables/formats" / file), load_table(inputs / "tables" / converted)
    known = dict(zip(map(arch_key, theirs.archs), theirs.column("pgd_eps8"), strict=True))
    pairs = [
        (value, known[key])
        for key, value in zip(map(arch_key, ours.archs), ours.column("pgd_eps8"), strict=True)
        if key in known
    ]
    assert pairs
    np.testing.assert_allclose(*zip(*pairs, strict=True), atol=1e-3)


def test_statistics_equal_scipy_and_their_definitions():
    scores, target, clean = np.random.default_rng(0).integers(12, size=(3, 60)).astype(float)
    target += scores
    scores[0] = -np.inf
    found = agreement(scores, target, np.full(60, 5.0), clean, 0)
    a, b, c = (
        scipy.stats.kendalltau(*pair).statistic
        for pair in ((scores, target), (scores, clean), (target, clean))
    )
    assert (found.kendall, found.kendall_equal_size) == pytest.approx((a, a))
    assert found.spearman == pytest.approx(scipy.stats.spearmanr(scores, target).statistic)
    assert found.kendall_given_clean == pytest.approx((a - b * c) / np.sqrt((1 - b * b) * (1 - c * c)))
    assert found.kendall_interval[0] < a < found.kendall_interval[1]
    assert (found.pick, found.failures) == (target[scores.argmax()], 1)


def test_equal_size_ignores_pairs_of_other_sizes_and_ties_are_undefined():
    sizes, target = np.array([100.0, 100, 200, 200]), np.array([1.0, 2, 3, 4])
    assert agreement(np.array([2.0, 1, 4, 3]), target, sizes, None, 0).kendall_equal_size == -1
    tied = agreement(np.ones(4), target, sizes, target, 0)
    assert {
        tied.kendall,
        tied.spearman,
        tied.kendall_equal_size,
        tied.kendall_given_clean,
        tied.kendall_interval,
    } == {None}
    assert nearly_constant(np.array([0, 0, 0, 0.1, 10]))
    assert not nearly_constant(target)
