import base64
import html
import re
import shutil
from xml.etree import ElementTree

import pytest

import robustnas
from robustnas.core.records import Outcome
from robustnas.reports.candidates import search_sections
from robustnas.reports.searches import SearchRecord
from tests.support import CELL, DEAD_BRANCH, ROOT, TINY, write_npz

HOSTILE = "<script>alert(1)</script> $\\bad{ & 100%"
STORED = ROOT / "tests/runs/stored/format-1/run"


def figure_names(page):
    return set(re.findall('alt="(.*?)"', page))


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


@pytest.mark.slow
def test_a_run_s_page_is_whole_self_contained_and_safe(tmp_path):
    data = write_npz(tmp_path / "data")
    (data / "classes.txt").write_text(f"{HOSTILE}\n$x^$\n猫\nd\n", "utf-8")
    result = robustnas.run(
        data=data, out=tmp_path / "<img src=x>", method="proxy", budget=20, epochs=2, **TINY
    )
    page = result.report.read_text("utf-8")
    assert figure_names(page) == {
        *("accuracy under attack", "accuracy against eps 1", "accuracy by class", "confusion matrix"),
        *(
            "Examples",
            "Accuracy against radius",
            "tradeoff",
            "cell normal",
            "cell reduce",
            "search progress",
            "operations normal",
        ),
        *("operations reduce", "training loss", "validation accuracy"),
    }  # no Pareto front: the proxy here is the parameter count
    assert all(source.startswith("data:") for source in re.findall('(?:src|href)="(.*?)"', page))
    assert "<script" not in page
    assert "&lt;img src=x&gt;" in page
    robust, (low, high) = result.evaluation.worst_case, result.evaluation.worst_case_interval
    headline = f"Robust accuracy {robust:.1%} under l∞ 8/255 95% interval {low:.1%} to {high:.1%}"
    assert headline in words(page)
    assert f"猫 36 10 {100 * result.evaluation.per_class['clean']['猫']:.2f}" in words(page)
    assert f"Latency {result.latency_ms:.3g} ms per image in onnxruntime on cpu, with" in words(page)
    assert "HRS, the harmonic robustness score, is" in page
    drawn = [ElementTree.fromstring(base64.b64decode(s)) for s in re.findall('svg\\+xml;base64,(.*?)"', page)]
    assert {"猫", "$x^$"} <= {text for figure in drawn for text in figure.itertext()}


def test_an_unfinished_folder_has_a_report_and_figures(tmp_path, trained):
    shutil.copytree(trained, tmp_path / "run")
    (tmp_path / "run/result.json").unlink()
    result = robustnas.report(tmp_path / "run", figures="pdf")
    page = result.path.read_text("utf-8")
    assert "has not finished" in page
    assert [figure.name for figure in result.figures] == ["training-loss.pdf", "validation-accuracy.pdf"]
    assert all(figure.read_bytes().startswith(b"%PDF") for figure in result.figures)


def test_correlate_draws_scatter_plots(tmp_path):
    (tmp_path / "t.csv").write_text(f"arch,{HOSTILE}\n{CELL},2\n{DEAD_BRANCH},1\n")
    page = robustnas.correlate(tmp_path / "t.csv", HOSTILE, out=tmp_path / "out").report.read_text("utf-8")
    assert page.count('alt="scatter') == 2
    assert "<script" not in page


@pytest.mark.parametrize(("scores", "drawn"), [((1, 2, 3), False), ((1, 3, 2), True), ((2, 2, 2), False)])
def test_the_pareto_front_is_drawn_only_if_the_score_adds_to_the_size(scores, drawn):
    outcomes = [Outcome(f"net {size}", score=score, params=size) for size, score in enumerate(scores, 1)]
    search = {"evaluations": 3, "bounded": 0, "failures": 0, "stopped": "", "passes": 0, "pareto": []}
    (section,) = search_sections(search, SearchRecord(outcomes, outcomes), None)
    assert ("pareto-front" in section.figures) == drawn


@pytest.fixture
def without_drawing(monkeypatch):
    monkeypatch.setattr("robustnas.reports.page._svg_address", lambda draw: "")


def test_a_released_folder_explains_its_score_and_its_merging(tmp_path, without_drawing):
    text = words(robustnas.report(STORED, out=tmp_path / "page.html").path.read_text("utf-8"))
    assert "The score is the mean accuracy over 12 evaluations, on 16 validation images" in text
    assert re.search(r"left (\d+) of 12 to run", text)
    assert "rotation:steps=1 ±10° 92.50" in text


def test_folders_side_by_side_keep_different_radii_apart(cli, tmp_path, trained, data, without_drawing):
    other = robustnas.train(CELL, out=tmp_path / "a" / trained.name, data=data, epochs=1, eps="2/255", **TINY)
    cli("report", trained, other.model.parent, STORED, "--out", tmp_path / "both.html")
    page = (tmp_path / "both.html").read_text("utf-8")
    table = re.search("<table>.*?</table>", re.sub(r'</td>\s*<td class="interval">', " ", page), re.DOTALL)[0]
    header, *rows = (
        list(map(words, re.findall("<t[hd].*?</t[hd]>", row))) for row in table.split("<tr>")[1:]
    )
    first, second, _ = (dict(zip(header, row, strict=True)) for row in rows)
    assert second["Folder"] == f"a/{trained.name}"
    assert second["pgd-linf (%) l∞ 2/255"].startswith(f"{100 * other.accuracy['pgd-linf']:.2f} (")
    assert first["pgd-linf (%) l∞ 2/255"] == second["pgd-linf (%) l∞ 8/255"] == ""
    assert (first["Radius"], second["Radius"]) == ("l∞ 8/255", "l∞ 2/255")
    assert second["Robust (%)"].startswith(f"{100 * other.evaluation.worst_case:.2f} (")
    assert "recipe.epochs 4 1" in words(page)
