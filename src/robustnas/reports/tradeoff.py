"""Clean and robust accuracy against the radius that a model was trained for."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from robustnas.attacks.base import eps_text
from robustnas.reports.headline import has_uneven_classes
from robustnas.reports.section import Json, Section
from robustnas.reports.style import BLUE, GREY, ORANGE, legend_above, new_axes
from robustnas.reports.table import Cell, Column, Table, percentages

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = {
    "clean": "Clean",
    "robust": "Robust",
    "clean_balanced": "Clean, balanced",
    "robust_balanced": "Robust, balanced",
}


def _models(run: Json) -> list[Json]:
    """The tuned models and the main one, from the smallest radius."""
    evaluation = run["evaluation"]
    main = {"eps": run["eps"], "model": run["model"], "clean": evaluation["accuracy"]["clean"]}
    main |= {"robust": evaluation["worst_case"], "clean_balanced": evaluation["balanced"]["clean"]}
    main["robust_balanced"] = evaluation["worst_case_balanced"]
    return sorted(
        [main, *(each for each in run["tradeoff"] if each["eps"] != run["eps"])], key=lambda each: each["eps"]
    )


def accuracy_headings(run: Json) -> dict[str, str]:
    """By key. Balanced accuracies are shown where the classes are uneven."""
    return dict(list(_FIGURES.items())[: 4 if has_uneven_classes(run["evaluation"]) else 2])


def accuracy_plot(label: str, positions: Sequence[float], models: Sequence[Json], chance: float) -> "Figure":
    figure, axes = new_axes(label, "Accuracy (%)")
    for key, colour in (("clean", BLUE), ("robust", ORANGE)):
        values = [math.nan if each[key] is None else 100 * each[key] for each in models]
        axes.plot(positions, values, "o-", color=colour, label=_FIGURES[key])
    axes.axhline(100 * chance, color=GREY, linestyle=":", label="Chance")
    axes.set(ylim=(-2, 102), xticks=positions)
    legend_above(figure)
    return figure


def tradeoff_sections(run: Json, examples: bytes) -> list[Section]:
    if not run.get("tradeoff"):
        return []
    models, keys = _models(run), accuracy_headings(run)
    rows: list[list[Cell]] = [
        [eps_text(each["eps"]) if each["eps"] else "0", *(each[key] for key in keys), each["model"]]
        for each in models
    ]
    text = (
        "The radius is how far an attacker may change each pixel. A smaller one costs less accuracy. Each "
        "model here was tuned briefly from the main one, and is attacked at its own radius. Choose the "
        "smallest radius that covers the changes you need to withstand. Any of these files can be exported."
    )
    caption = "The images show each radius, with that model's predictions. A cross marks a wrong one."
    table = Table([Column("Radius"), *(percentages(_FIGURES[key]) for key in keys), Column("Model")], rows)
    label, radii = "l∞ radius ε of training and attack, in 1/255", [255 * each["eps"] for each in models]
    figures = {"tradeoff": partial(accuracy_plot, label, radii, models, run["evaluation"]["chance"])}
    return [
        Section(
            "Accuracy against radius", [text], [table], figures, [caption] if examples else [], png=examples
        )
    ]
