import csv
import re
import shutil

import robustnas
from robustnas.reports.tables import comma_separated, latex, markdown
from tests.support import CELL, DEAD_BRANCH, TINY, write_npz

HOSTILE = "<script>alert(1)</script> $\\bad{ & 100%"


def test_a_run_s_page_is_whole_self_contained_and_safe(tmp_path):
    data = write_npz(tmp_path / "data")
    (data / "classes.txt").write_text(f"{HOSTILE}\n$x^$\n猫\nd\n", "utf-8")
    result = robustnas.run(data=data, out=tmp_path / "<img src=x>", budget=20, epochs=2, **TINY)
    page = result.report.read_text("utf-8")
    shown = (
        "cell normal",
        "cell reduce",
        "search progress",
        "pareto front",
        "operations normal",
        "training loss",
    )
    assert {*shown, "accuracy under attack", "accuracy against eps 1", "Examples"} <= set(
        re.findall('alt="(.*?)"', page)
    )
    assert all(source.startswith("data:") for source in re.findall('(?:src|href)="(.*?)"', page))
    assert "<script" not in page
    assert "&lt;img src=x&gt;" in page
    assert f"{result.accuracy['pgd-linf']:.1%}" in page
    figures = robustnas.report(result.out, figures="pdf").figures
    assert len(figures) == page.count("image/svg")
    assert all(figure.read_bytes().startswith(b"%PDF") for figure in figures)


def test_an_unfinished_folder_has_a_report(tmp_path, trained):
    shutil.copytree(trained, tmp_path / "run")
    (tmp_path / "run/result.json").unlink()
    page = robustnas.report(tmp_path / "run").path.read_text("utf-8")
    assert "has not finished" in page
    assert "training loss" in page


def test_correlate_draws_scatter_plots(tmp_path):
    (tmp_path / "t.csv").write_text(f"arch,{HOSTILE}\n{CELL},2\n{DEAD_BRANCH},1\n")
    page = robustnas.correlate(tmp_path / "t.csv", HOSTILE, out=tmp_path / "out").report.read_text("utf-8")
    assert page.count('alt="scatter') == 2
    assert "<script" not in page


def test_names_stay_text_in_every_format():
    rows = [["Model", "x"], ["=1+1", "a|b"], [r"\input{x}_50%", "<b>"]]
    assert list(csv.reader(comma_separated(rows).splitlines()))[1] == ["'=1+1", "a|b"]
    assert r"\textbackslash{}input\{x\}\_50\% & \textless{}b\textgreater{} \\" in latex(rows)
    assert r"| =1+1 | a\|b |" in markdown(rows)
