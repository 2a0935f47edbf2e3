"""What ES-CRNA-ME's score is, what it merged, and what that saved."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustnas.reports.accuracy import radius_text
from robustnas.reports.section import Result, Section, counted
from robustnas.reports.style import BLUE, new_axes, new_figure, plain
from robustnas.reports.table import Column, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED = 14


def merging_text(search: Result) -> list[str]:
    findings = search["findings"]
    total, kept = len(findings["merging"]["evaluations"]), len(findings["merging"]["groups"])
    if kept == total:
        return [f"None of the {total} evaluations could be merged, so all were run and nothing was saved."]
    text = [
        f"Evaluations that ranked a first sample of networks alike were merged, which left {kept} of {total} "
        f"to run. The score is then their weighted sum, which estimates the mean of all {total}."
    ]
    saved = f"That saved {counted(total - kept, 'evaluation')} on every later candidate."
    passes = findings.get("passes_a_candidate")
    if passes and passes["unmerged"]:
        share = passes["merged"] / passes["unmerged"]
        saved += (
            f" At low fidelity a candidate took {passes['merged']:,.0f} image passes on average, against "
            f"{passes['unmerged']:,.0f} in the sample: {share:.0%} of the work."
        )
    return [*text, saved]


def merging_table(search: Result) -> Table:
    merging = search["findings"]["merging"]
    settings = dict((search.get("evaluator") or {}).get("attacks", ()))
    rows = [
        [
            name,
            radius_text(name, settings[name]) if name in settings else "",
            merging["coefficients"][name] / len(merging["evaluations"]),
            ", ".join(other for other in group if other != name),
        ]
        for name, group in merging["groups"].items()
    ]
    columns = [Column("Evaluation run"), Column("Radius"), Column("Weight", ".3f"), Column("Also stands for")]
    return Table(columns, rows).without_empty_columns()


def surrogate_text(search: Result) -> str:
    text = f"A surrogate chose which offspring to measure. It learnt from the {search['evaluations']:,} "
    text += "measured at full fidelity"
    if search["low_fidelity"]:
        text += f" and {search['low_fidelity']:,} at low fidelity"
    if offspring := search["findings"].get("offspring"):
        return f"{text}. It ranked {offspring:,} offspring, of which only the best were measured."
    return f"{text}."


def _correlation_map(names: Sequence[str], values: Sequence[Sequence[float | None]]) -> "Figure":
    figure = new_figure(6.2, 5.2)
    axes, matrix = figure.add_subplot(), np.array(values, dtype=float)
    figure.colorbar(axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1), label="Kendall τ-b", shrink=0.7)
    short = [name.partition(":")[0] for name in names]
    labels = [plain(name, 24) for name in (short if len(set(short)) == len(names) else names)]
    axes.set_xticks(range(len(names)), labels, rotation=60, ha="right", fontsize=8)
    axes.set_yticks(range(len(names)), labels, fontsize=8)
    if len(names) <= _MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(matrix):
            text, shade = "–" if np.isnan(value) else f"{value:.1f}", "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color=shade)
    return figure


def _surrogate_fit(pairs: Sequence[Sequence[float]]) -> "Figure":
    figure, axes = new_axes("Predicted rank, standardised", "Measured score")
    axes.plot(*np.array(pairs).T, "o", color=BLUE, alpha=0.7, markersize=4)
    return figure


def merging_sections(search: Result) -> list[Section]:
    findings, sections = search.get("findings") or {}, []
    if merging := findings.get("merging"):
        text = merging_text(search)
        figures = {}
        if any(value is not None for row in merging["correlation"] for value in row):
            text.append("Kendall's τ is 1 where two evaluations rank the sample alike, and −1 in reverse.")
            figures["attack-correlation"] = partial(
                _correlation_map, merging["evaluations"], merging["correlation"]
            )
        sections.append(Section("Merged evaluations", text, [merging_table(search)], figures))
    if findings.get("surrogate"):
        pairs = [pair for pair in findings["surrogate"] if None not in pair]
        text, figures = [surrogate_text(search)], {}
        if len(pairs) > 2:
            text.append("Each prediction below was made before its candidate was measured.")
            figures["surrogate-fit"] = partial(_surrogate_fit, pairs)
        sections.append(Section("Surrogate", text, figures=figures))
    return sections
