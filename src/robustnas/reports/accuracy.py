"""Accuracy under attack: an evaluation's table and plots."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustnas.reports.attack_names import attack_kind, attack_label, attack_labels, radii_of
from robustnas.reports.headline import ROBUST, ROBUST_MEANING, has_uneven_classes, robust_accuracy, threat_of
from robustnas.reports.section import Drawing, Json, Section, counted
from robustnas.reports.style import GREY, grouped_bars, legend_above, new_axes, plain, series_colour
from robustnas.reports.table import Cell, Column, Estimate, Table, estimate, percentages

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_RADIUS = 24
Family = tuple[str, str]
"""An attack's kind, and its settings other than the radius."""


def images_text(evaluation: Json) -> str:
    split = evaluation.get("split") or "test"
    return counted(evaluation["images"], "image" if split == "all" else f"{split} image")


def short_threat(evaluation: Json) -> str:
    """For a table that shows each attack's radius too."""
    threat = threat_of(evaluation)
    return threat if len(threat) <= _LONGEST_RADIUS else "as below"


def accuracy_table(evaluation: Json, remarks: Sequence[str] = ()) -> Table:
    radii, hrs, is_uneven = radii_of(evaluation), evaluation["hrs"], has_uneven_classes(evaluation)
    balanced = {**evaluation["balanced"], ROBUST: evaluation.get("worst_case_balanced")} if is_uneven else {}
    rows: list[list[Cell]] = []
    notes = [f"Measured on {images_text(evaluation)}, with 95% intervals."]
    if robust := robust_accuracy(evaluation):
        rows.append([ROBUST, short_threat(evaluation), robust, balanced.get(ROBUST), None])
        notes.append(ROBUST_MEANING)
    for name, value in evaluation["accuracy"].items():
        accuracy = "not applicable" if value is None else estimate(value, evaluation["intervals"][name])
        rows.append([name, radii[name], accuracy, balanced.get(name), hrs.get(name)])
    if evaluation.get("corruption_mean") is not None:
        rows.append(["mean of corruptions", "", evaluation["corruption_mean"], None, None])
    if len(evaluation["intervals"]) > 2:
        rows.append(["mean", "", evaluation["mean"], None, None])
    if is_uneven:
        notes.append("Balanced accuracy is the mean of the per-class accuracies.")
    if hrs:
        notes.append(
            "HRS, the harmonic robustness score, is the harmonic mean of clean and attacked accuracy."
        )
    figures = (percentages(heading, missing="") for heading in ("Accuracy", "Balanced", "HRS"))
    notes += [*remarks, *evaluation["notes"]]
    return Table([Column("Attack"), Column("Radius"), *figures], rows, notes).without_empty_columns()


def accuracy_bars(series: Mapping[str, Mapping[str, Estimate]], chance: float | None = None) -> "Figure":
    """`series` maps each model's name to each attack's label, and that to an accuracy."""
    figure, axes = grouped_bars("Accuracy (%), with 95% intervals", series, 100)
    if chance is not None:
        axes.axvline(100 * chance, color="#1f2933", linestyle=":", label="chance")
    if chance is not None or any(series):
        legend_above(figure, 2)
    axes.set_xlim(0, 100)
    return figure


def robust_bar(evaluation: Json) -> dict[str, Estimate]:
    robust = robust_accuracy(evaluation)
    return {attack_label(ROBUST, threat_of(evaluation)): robust} if robust else {}


def bars_of(evaluation: Json) -> dict[str, Estimate]:
    labels = attack_labels(radii_of(evaluation))
    return robust_bar(evaluation) | {
        labels[name]: Estimate(value, evaluation["intervals"].get(name))
        for name, value in evaluation["accuracy"].items()
        if value is not None
    }


def radius_families(evaluation: Json) -> dict[Family, dict[float, str]]:
    """The attacks that were run at several radii and with otherwise equal settings, by radius."""
    families: dict[Family, dict[float, str]] = {}
    for name in evaluation["intervals"]:
        settings = dict(evaluation["settings"][name])
        if isinstance(eps := settings.pop("eps", None), int | float):
            families.setdefault((attack_kind(name), str(settings)), {})[eps] = name
    return {family: by_radius for family, by_radius in families.items() if len(by_radius) > 1}


def radius_curves(family: Family, evaluations: Mapping[str, Json]) -> "Figure":
    """Accuracy against ε under one family of attacks, for each named evaluation that has it."""
    figure, axes = new_axes("ε", f"Accuracy under {plain(family[0])} (%)")
    for number, (name, evaluation) in enumerate(evaluations.items()):
        if not (by_radius := radius_families(evaluation).get(family)):
            continue
        radii, attacks = zip(*sorted(by_radius.items()), strict=True)
        across = np.array(radii)
        if "l∞" in radii_of(evaluation)[attacks[-1]]:
            across = 255 * across
            axes.set_xlabel("l∞ radius ε, in 1/255")
        low, high = 100 * np.array([evaluation["intervals"][attack] for attack in attacks]).T
        values = [100 * evaluation["accuracy"][attack] for attack in attacks]
        axes.fill_between(across, low, high, color=series_colour(number), alpha=0.15, linewidth=0)
        axes.plot(across, values, "o-", color=series_colour(number), label=f" {plain(name, 30)}")
        if len(evaluations) == 1 and evaluation.get("chance") is not None:
            axes.axhline(100 * evaluation["chance"], color=GREY, linestyle=":")
    if len(evaluations) > 1:
        legend_above(figure, 2)
    axes.set_ylim(-2, 102)
    return figure


def _figures(name: str, evaluation: Json, curve: Json) -> dict[str, Drawing]:
    figures: dict[str, Drawing] = {}
    if len(evaluation["intervals"]) > 1:
        figures[name] = partial(accuracy_bars, {"": bars_of(evaluation)}, evaluation.get("chance"))
    for number, family in enumerate(radius_families(curve), start=1):
        figures[f"accuracy-against-eps-{number}"] = partial(radius_curves, family, {"": curve})
    return figures


def accuracy_sections(evaluation: Json, result: Json) -> list[Section]:
    """`result` may add a `suite`, and a `curve`, which is an evaluation of one attack at several radii."""
    curve, suite = result.get("curve"), result.get("suite")
    text = [f"Data: {result['data']['layout']}."] if isinstance(result.get("data"), dict) else []
    captions = ["An image counts only if it is classified correctly when clean and at every attack step."]
    if curve:
        captions[0] += f" The curve uses {counted(curve['images'], 'image')}."
    remarks = [f"pgd-linf is PGD-20 at {255 * result['eps']:g}/255."] if "eps" in result else []
    figures = _figures("accuracy-under-attack", evaluation, curve or evaluation)
    sections = [
        Section("Accuracy under attack", text, [accuracy_table(evaluation, remarks)], figures, captions)
    ]
    if isinstance(suite, dict):
        sections.append(
            Section("The suite", [], [accuracy_table(suite)], _figures("the-suite", suite, suite))
        )
    return sections
