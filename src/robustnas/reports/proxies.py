"""Proxy scores, and how well they rank known results."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustnas.core.records import average_ranks
from robustnas.reports.section import Drawing, Json, Section, counted
from robustnas.reports.style import BLUE, new_axes, plain
from robustnas.reports.table import Cell, Column, Table, counts, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEANINGS = {
    "Kendall τ": "Kendall's τ and Spearman's ρ are 1 for the true order, 0 for a random one and −1 for the "
    "reverse. Intervals are 95%, by bootstrap.",
    "τ, SD of seeds": "Figures are means over the proxy's seeds, and intervals cover both rows and seeds.",
    "τ, equal size": "Equal size: only pairs whose parameter counts are within 1%.",
    "τ, given clean": "Given clean: with clean accuracy held fixed.",
    "Pick": "Pick: the target's value for the network that the proxy ranks first.",
}


def score_sections(result: Json) -> list[Section]:
    rows = result["rows"]
    scores = [Column(proxy, ".7g", missing="failed") for proxy in rows[0]["scores"]]
    table = Table(
        [*scores, counts("Params"), Column("Architecture")],
        [[*row["scores"].values(), row["params"], row["arch"]] for row in rows],
        [
            f"Row {number}, {proxy}: {cause}."
            for number, row in enumerate(rows, start=1)
            for proxy, cause in row["failures"].items()
        ],
    )
    caption = "A proxy scores an untrained network, and higher is better."
    return [Section("Scores", tables=[table], captions=[caption])]


def agreement_table(proxies: Mapping[str, Json]) -> Table:
    statistics = {
        "kendall": "Kendall τ",
        "kendall_deviation": "τ, SD of seeds",
        "spearman": "Spearman ρ",
        "kendall_equal_size": "τ, equal size",
        "kendall_given_clean": "τ, given clean",
        "pick": "Pick",
        "seconds": "Seconds",
    }
    shown = {
        key: heading
        for key, heading in statistics.items()
        if key == "kendall" or any(found.get(key) is not None for found in proxies.values())
    }
    rows: list[list[Cell]] = [
        [name, *(estimate(found.get(key), found.get(f"{key}_interval")) for key in shown), found["failures"]]
        for name, found in proxies.items()
    ]
    figures = (Column(heading, ".2f", missing="undefined") for heading in shown.values())
    notes = [_MEANINGS[heading] for heading in shown.values() if heading in _MEANINGS]
    return Table([Column("Proxy"), *figures, counts("Failed")], rows, notes)


def _difference_table(differences: Sequence[Json]) -> list[Table]:
    """Only the pairs with the first proxy or with the parameter count, so that the table stays short."""
    rows: list[list[Cell]] = [
        [each["name"], each["against"], estimate(each["kendall"], each["kendall_interval"])]
        for each in differences
        if each["name"] == differences[0]["name"] or "params" in (each["name"], each["against"])
    ]
    columns = [Column("Proxy"), Column("Minus"), Column("Difference in τ", "+.2f", missing="undefined")]
    note = "Both proxies are compared on the same rows. An interval that includes 0 shows no difference."
    return [Table(columns, rows, [note])] if rows else []


def _rank_scatter(
    scores: Sequence[float | None], values: Sequence[float], proxy: str, target: str
) -> "Figure":
    figure, axes = new_axes(f"Rank by {plain(proxy)}, from the lowest score", plain(target))
    failures_first = np.nan_to_num(np.array(scores, dtype=float), nan=-np.inf)
    axes.plot(average_ranks(failures_first.tolist()), values, ".", color=BLUE, alpha=0.7)
    axes.locator_params(axis="x", integer=True)
    return figure


def correlation_sections(result: Json) -> list[Section]:
    sections, seeds = [], len(result.get("seeds") or [0])
    sample = counted(result["n"], "network") + (f" and {seeds} seeds" if seeds > 1 else "")
    if result.get("half", "all") != "all":
        sample += f", of the {result['half']} half"
    captions = ["The plots show the first seed."] if seeds > 1 else []
    for number, (target, proxies) in enumerate(result["targets"].items(), start=1):
        values, figures = result["points"]["targets"][target], dict[str, Drawing]()
        for index, (proxy, scores) in enumerate(result["points"]["scores"].items(), start=1):
            if len(set(scores)) > 1 and len(set(values)) > 1 and scores != values:
                figures[f"scatter-{number}-{index}"] = partial(_rank_scatter, scores, values, proxy, target)
        text = f"Rank correlation with {target}, on {sample}."
        tables = [agreement_table(proxies), *_difference_table(result.get("differences", {}).get(target, []))]
        sections.append(Section(f"Against {target}", [text], tables, figures, captions))
    return sections
