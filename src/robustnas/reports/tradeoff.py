"""Clean and robust accuracy against the radius that a model was trained for."""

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


def _plot(models: Sequence[Json], chance: float) -> "Figure":
    figure, axes = new_axes("l∞ radius ε of training and attack, in 1/255", "Accuracy (%)")
    for key, colour in (("clean", BLUE), ("robust", ORANGE)):
        known = [each for each in models if each[key] is not None]
        radii, values = [255 * each["eps"] for each in known], [100 * each[key] for each in known]
        axes.plot(radii, values, "o-", color=colour, label=_FIGURES[key])
    axes.axhline(100 * chance, color=GREY, linestyle=":", label="Chance")
    axes.set(ylim=(-2, 102), xticks=[255 * each["eps"] for each in models])
    legend_above(figure)
    return figure


def tradeoff_sections(run: Json, examples: bytes) -> list[Section]:
    if not run.get("tradeoff"):
        return []
    models, keys = _models(run), list(_FIGURES)[: 4 if has_uneven_classes(run["evaluation"]) else 2]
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
    figures = {"tradeoff": partial(_plot, models, run["evaluation"]["chance"])}
    return [
        Section(
            "Accuracy against radius", [text], [table], figures, [caption] if examples else [], png=examples
        )
    ]
