"""The report's plots. Each takes plain data from a run folder."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from robustnas.core.records import Outcome
from robustnas.reports.searches import OperationUse
from robustnas.reports.style import BLUE, GREY, ORANGE, new_axes, new_figure, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def search_progress(candidates: Sequence[Outcome]) -> "Figure":
    figure, axes = new_axes("Candidates", "Score")
    numbered = list(enumerate(candidates, start=1))
    if bounds := [(number, outcome.bound) for number, outcome in numbered if outcome.status == "bounded"]:
        axes.plot(*zip(*bounds, strict=True), "v", color=GREY, markersize=3, label="upper bound")
    if scores := [(number, outcome.score) for number, outcome in numbered if outcome.score is not None]:
        numbers, values = np.array(scores).T
        axes.plot(numbers, values, ".", color=BLUE, label="score")
        best = np.maximum.accumulate(values)
        axes.step(
            [*numbers, len(candidates)], [*best, best[-1]], where="post", color=ORANGE, label="best so far"
        )
        if np.ptp(values) > 1000 * np.ptp(np.percentile(values, [75, 100])) > 0:  # ZCP has a long tail
            axes.set_yscale("symlog")
    axes.legend(fontsize=8)
    return figure


def pareto_front(scored: Sequence[Outcome], front: Sequence[Mapping[str, Any]]) -> "Figure":
    figure, axes = new_axes("Parameters (thousands)", "Score")
    axes.plot(
        [(o.params or 0) / 1000 for o in scored],
        [o.merit for o in scored],
        ".",
        color=GREY,
        label="candidate",
    )
    sizes, scores = [each["params"] / 1000 for each in front], [each["score"] for each in front]
    axes.plot(sizes, scores, "o", color=BLUE, markersize=5, label="on the Pareto front")
    axes.legend(fontsize=8)
    return figure


def operation_bars(kind: str, uses: Mapping[str, OperationUse], top: int) -> "Figure":
    figure, axes = new_axes(f"Edges in the {kind} cell, on average")
    places = np.arange(len(uses))
    axes.barh(places - 0.2, [use.top_mean for use in uses.values()], 0.4, color=BLUE, label=f"top {top}")
    axes.barh(places + 0.2, [use.overall_mean for use in uses.values()], 0.4, color=GREY, label="all")
    axes.set_yticks(places, [plain(name) for name in uses])
    axes.invert_yaxis()
    figure.legend(fontsize=8, ncols=2, loc="outside upper right", frameon=False)
    return figure


def heat_map(names: Sequence[str], values: Sequence[Sequence[float | None]]) -> "Figure":
    figure = new_figure(6.2, 5.2)
    axes, matrix = figure.add_subplot(), np.array(values, dtype=float)
    figure.colorbar(axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1), label="Kendall τ-b", shrink=0.7)
    short = [name.partition(":")[0] for name in names]
    labels = [plain(name, 24) for name in (short if len(set(short)) == len(names) else names)]
    axes.set_xticks(range(len(names)), labels, rotation=60, ha="right", fontsize=8)
    axes.set_yticks(range(len(names)), labels, fontsize=8)
    for (row, column), value in np.ndenumerate(matrix if len(names) <= 14 else np.empty((0, 0))):
        shade = "white" if abs(value) > 0.6 else "black"
        axes.text(
            column,
            row,
            "" if np.isnan(value) else f"{value:.1f}",
            ha="center",
            va="center",
            fontsize=7,
            color=shade,
        )
    return figure


def scatter(
    x: Sequence[float | None], y: Sequence[float | None], x_label: str, y_label: str, *, ranks: bool = False
) -> "Figure":
    figure, axes = new_axes(plain(x_label), plain(y_label))
    across = np.array(x, dtype=float)
    if ranks:  # failures come first, as the lowest
        across = np.unique(np.nan_to_num(across, nan=-np.inf), return_inverse=True)[1] + 1.0
    axes.plot(across, np.array(y, dtype=float), ".", color=BLUE, alpha=0.7)
    return figure


def training_loss(epochs: Sequence[Mapping[str, Any]]) -> "Figure":
    figure, axes = new_axes("Epoch", "Training loss")
    axes.plot([epoch["epoch"] for epoch in epochs], [epoch["loss"] for epoch in epochs], ".-", color=BLUE)
    axes.locator_params(axis="x", integer=True)
    return figure


def validation_accuracy(epochs: Sequence[Mapping[str, Any]], best: int) -> "Figure":
    figure, axes = new_axes("Epoch", "Validation accuracy (%)")
    for name in epochs[0]["validation"]:
        axes.plot(
            [e["epoch"] for e in epochs],
            [100 * e["validation"][name] for e in epochs],
            ".-",
            label=plain(name),
        )
    axes.axvline(best, color=GREY, linestyle=":", label="kept")
    axes.locator_params(axis="x", integer=True)
    axes.legend(fontsize=8)
    return figure


def attack_bars(evaluation: Mapping[str, Any]) -> "Figure":
    intervals = evaluation["intervals"]
    values = 100 * np.array([evaluation["accuracy"][name] for name in intervals])
    errors = np.abs(100 * np.array(list(intervals.values())).T - values)
    figure, axes = new_axes("Accuracy (%), with 95% intervals", height=1.2 + 0.3 * len(values))
    axes.barh(range(len(values)), values, xerr=errors, color=BLUE, capsize=3)
    axes.set_yticks(range(len(values)), [plain(name, 30) for name in intervals], fontsize=8)
    axes.set_xlim(0, 100)
    axes.invert_yaxis()
    return figure


def radius_curves(evaluation: Mapping[str, Any]) -> dict[str, "Figure"]:
    """A figure for each attack that was run at several radii and with otherwise equal settings."""
    families: dict[tuple[str, str], dict[float, str]] = {}
    for name in evaluation["intervals"]:
        settings = dict(evaluation["settings"][name])
        if (eps := settings.pop("eps", None)) is not None:
            families.setdefault((name.partition(":")[0], str(settings)), {})[eps] = name
    figures: dict[str, Figure] = {}
    for (kind, _), by_radius in families.items():
        if len(by_radius) > 1:
            in_levels = "linf" in kind or kind == "fgsm"
            figure, axes = new_axes("ε (in 1/255)" if in_levels else "ε", f"Accuracy under {plain(kind)} (%)")
            radii = sorted(by_radius)
            across = np.array(radii) * (255 if in_levels else 1)
            low, high = 100 * np.array([evaluation["intervals"][by_radius[eps]] for eps in radii]).T
            axes.fill_between(across, low, high, color=BLUE, alpha=0.15, linewidth=0)
            axes.plot(
                across, [100 * evaluation["accuracy"][by_radius[eps]] for eps in radii], "o-", color=BLUE
            )
            axes.set_ylim(0, 100)
            figures[f"accuracy-against-eps-{len(figures) + 1}"] = figure
    return figures
