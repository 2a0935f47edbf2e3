import json

import numpy as np
import pytest

from robustnas import UsageError
from robustnas.tables.published import read_nares


def line(depth, results):
    arch = {"D1": depth, "W1": 8.0, "D2": 5, "W2": 10, "D3": 7, "W3": 12}
    return json.dumps({"arch": arch, "Params": 1, "MACs": 2, **results}) + "\r\n"


@pytest.mark.parametrize("scale", [1, 100])
def test_fractions_and_percentages_read_alike_and_gaps_stay_gaps(tmp_path, caplog, scale):
    full = {"test_clean_acc": 0.86 * scale, "Linf_pgd_acc": 0.55 * scale, "Linf_aa_acc": 0.5 * scale}
    lines = [line(4, {"test_best": [full]}), "\n", line(9, {"test_best": [full | {"Linf_aa_acc": None}]})]
    (tmp_path / "cifar10.jsonl").write_text("".join([*lines, line(11, {})]), "utf-8-sig")
    table = read_nares(tmp_path / "cifar10.jsonl")
    assert table.archs == [f"WRN(depths=[{depth}, 5, 7], widths=[8, 10, 12])" for depth in (4, 9, 11)]
    np.testing.assert_allclose(table.column("pgd_eps8"), [55, 55, np.nan])
    np.testing.assert_allclose(table.column("autoattack_eps8"), [50, np.nan, np.nan])
    assert "untried" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(4, {}) + line(5, {})[:30], "line 2, is not in NARes's format"),
        ('{"arch": "resnet"}', "line 1, is not in NARes's format"),
        (line(4, {"test_best": [{"Linf_pgd_acc": 550}]}), "outside 0 to 100"),
        (line(4, {}), "no accuracies"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, text, cause):
    (tmp_path / "cifar10.jsonl").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_nares(tmp_path / "cifar10.jsonl")
