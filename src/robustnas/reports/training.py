"""How a training went, epoch by epoch."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from robustnas.reports.section import Drawing, Json, Section
from robustnas.reports.style import BLUE, GREY, legend_above, new_axes, plain, series_colour

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = Mapping[int, float]
"""Accuracy by epoch."""


def _loss_plot(epochs: Sequence[Json]) -> "Figure":
    figure, axes = new_axes("Epoch", "Training loss")
    axes.plot([epoch["epoch"] for epoch in epochs], [epoch["loss"] for epoch in epochs], ".-", color=BLUE)
    axes.locator_params(axis="x", integer=True)
    return figure


def validation_curves(epochs: Sequence[Json]) -> dict[str, Curve]:
    """By attack. A recipe may validate only some epochs, or change its attacks on the way."""
    curves: dict[str, dict[int, float]] = {}
    for epoch in epochs:
        for name, value in (epoch.get("validation") or {}).items():
            if value is not None:
                curves.setdefault(name, {})[epoch["epoch"]] = value
    return dict(curves)


def validation_plot(curves: Mapping[str, Curve], kept: int | None = None, attack: str = "") -> "Figure":
    """`curves` are one training's under each attack, or several trainings' under one `attack`."""
    figure, axes = new_axes("Epoch", f"Validation accuracy (%)\n{plain(attack)}".strip())
    for number, (name, curve) in enumerate(curves.items()):
        values = [100 * value for value in curve.values()]
        axes.plot(list(curve), values, ".-", color=series_colour(number), label=f" {plain(name)}")
    if kept is not None:
        axes.axvline(kept, color=GREY, linestyle=":", label=" kept")
    axes.locator_params(axis="x", integer=True)
    legend_above(figure, 2)
    return figure


def training_sections(history: Json, recipe: Json | None = None) -> list[Section]:
    """`history` has `epochs` and `best_epoch`, as a checkpoint and the result of `train` do."""
    if not (epochs := history.get("epochs")):
        return []
    text = f"Epoch {history['best_epoch']} of {len(epochs)} was kept."
    if recipe:
        radius = "" if recipe["objective"] == "standard" else f", at l∞ {255 * recipe['eps']:g}/255"
        text = f"The {recipe['objective']} objective{radius}. {text}"
    figures: dict[str, Drawing] = {}
    if len(epochs) > 1:
        figures["training-loss"] = partial(_loss_plot, epochs)
    curves = validation_curves(epochs)
    if any(len(curve) > 1 for curve in curves.values()):
        figures["validation-accuracy"] = partial(validation_plot, curves, history["best_epoch"])
    return [Section("Training", [text], figures=figures)]
