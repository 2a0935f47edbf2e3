"""What ES-CRNA-ME's score is, what it merged, and what that saved."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustnas.reports.attack_names import radius_text
from robustnas.reports.section import Json, Section, counted
from robustnas.reports.style import BLUE, new_axes, new_figure, plain
from robustnas.reports.table import Column, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED = 14


def _merging_text(search: Json) -> list[str]:
    findings = search["findings"]
    total, kept = len(findings["merging"]["evaluations"]), len(findings["merging"]["groups"])
    if kept == total:
        return [f"None of the {total} evaluations could be merged, so all were run and nothing was saved."]
    text = [
        "Evaluations that gave similar rankings of a first sample of networks were merged, which left "
        f"{kept} of {total} to run. The score is their weighted sum, which estimates the mean of them all."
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


def _merging_table(search: Json) -> Table:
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
    columns = [Column("Evaluation run"), Column("Radius"), Column("Weight", ".3f"), Column("Merged with")]
    return Table(columns, rows).without_empty_columns()


def _surrogate_text(search: Json) -> str:
    text = f"A surrogate chose which offspring to measure. It was fitted to the {search['evaluations']:,} "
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


def merging_sections(search: Json) -> list[Section]:
    findings, sections = search.get("findings") or {}, []
    if merging := findings.get("merging"):
        figures = {}
        if any(value is not None for row in merging["correlation"] for value in row):
            figures["attack-correlation"] = partial(
                _correlation_map, merging["evaluations"], merging["correlation"]
            )
        caption = "Kendall's τ is 1 if two evaluations rank the sample in the same order, and −1 in reverse."
        text, table = _merging_text(search), _merging_table(search)
        sections.append(Section("Merged evaluations", text, [table], figures, [caption] if figures else []))
    if findings.get("surrogate"):
        pairs = [pair for pair in findings["surrogate"] if None not in pair]
        figures = {"surrogate-fit": partial(_surrogate_fit, pairs)} if len(pairs) > 2 else {}
        captions = ["Each prediction was made before its candidate was measured."] if figures else []
        sections.append(Section("Surrogate", [_surrogate_text(search)], [], figures, captions))
    return sections
