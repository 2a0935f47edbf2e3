"""Accuracy under attack: an evaluation's headline, table and plots."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from robustnas.attacks.base import ATTACKS
from robustnas.core.errors import UsageError
from robustnas.core.statistics import wilson_interval
from robustnas.reports.section import Drawing, Headline, Result, Section, counted
from robustnas.reports.style import GREY, legend_above, new_axes, plain, series_colour
from robustnas.reports.table import Cell, Column, Table, estimate, percentages

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CORRUPTION = "corruption:name="
_MOST_HEADLINES, _LONGEST_LABEL = 3, 28
Family = tuple[str, str]
"""An attack's kind, and its settings other than the radius."""


def attack_kind(name: str) -> str:
    return name.partition(":")[0].strip().lower()


def radius_text(name: str, settings: Mapping[str, Any]) -> str:
    """How far the attack may change an image, such as `l∞ 8/255`, from its stored settings."""
    try:
        return ATTACKS.create(name, **settings).budget_text()
    except UsageError:  # a plug-in that is not loaded now
        return f"ε {settings['eps']}" if "eps" in settings else ""


def radii_of(evaluation: Result) -> dict[str, str]:
    stored: dict[str, str] = evaluation.get("budgets") or {}
    return stored or {name: radius_text(name, each) for name, each in evaluation["settings"].items()}


def attack_label(name: str, radius: str) -> str:
    """The attack with its radius, which is then left out of its name."""
    if not radius:
        return name
    kept = [part for part in name.split(":") if part.partition("=")[0].strip() not in ("eps", "severity")]
    return f"{':'.join(kept).removeprefix(CORRUPTION)} at {radius}"


def attack_labels(radii: Mapping[str, str]) -> dict[str, str]:
    """A label for each attack. Two spellings of one attack keep their own."""
    labels = {name: attack_label(name, radius) for name, radius in radii.items()}
    shown = list(labels.values())
    return {n: label if shown.count(label) == 1 else f"{n} at {radii[n]}" for n, label in labels.items()}


def images_text(evaluation: Result) -> str:
    split = evaluation.get("split") or "test"
    return counted(evaluation["images"], "image" if split == "all" else f"{split} image")


def interval_text(interval: Any) -> str:
    return f"95% interval {interval[0]:.1%} to {interval[1]:.1%}"


def accuracy_headlines(evaluation: Result) -> list[Headline]:
    labels = attack_labels(radii_of(evaluation))
    headlines = [
        Headline(labels[name], f"{evaluation['accuracy'][name]:.1%}", interval_text(interval))
        for name, interval in evaluation["intervals"].items()
    ]
    if len(headlines) > _MOST_HEADLINES:
        worst = f"{evaluation['worst_case']:.1%}"
        interval = interval_text(_worst_interval(evaluation))
        headlines = [headlines[0], Headline(f"Worst case of {len(headlines)}", worst, interval)]
    if evaluation.get("chance") is not None:
        headlines.append(Headline("Chance", f"{evaluation['chance']:.1%}", "naming the most common class"))
    return headlines


def _worst_interval(evaluation: Result) -> tuple[float, float]:
    return wilson_interval(round(evaluation["worst_case"] * evaluation["images"]), evaluation["images"])


def accuracy_table(evaluation: Result) -> Table:
    radii, hrs, balanced = radii_of(evaluation), evaluation["hrs"], evaluation.get("balanced") or {}
    rows: list[list[Cell]] = []
    for name, value in evaluation["accuracy"].items():
        accuracy = "not applicable" if value is None else estimate(value, evaluation["intervals"][name])
        rows.append([name, radii[name], accuracy, balanced.get(name), hrs.get(name)])
    notes = [f"Measured on {images_text(evaluation)}, with 95% intervals."]
    if balanced:
        notes.append("Balanced is the mean of the classes' accuracies.")
    if hrs:
        notes.append(
            "HRS, the harmonic robustness score, is the harmonic mean of clean and attacked accuracy."
        )
    if evaluation.get("corruption_mean") is not None:
        rows.append(["mean of corruptions", "", evaluation["corruption_mean"], None, None])
    if len(evaluation["intervals"]) > 2:
        rows.append(["mean", "", evaluation["mean"], None, None])
        rows.append(
            ["worst case", "", estimate(evaluation["worst_case"], _worst_interval(evaluation)), None, None]
        )
        notes.append("The worst case counts the images that survive every attack.")
    figures = (percentages(heading, missing="") for heading in ("Accuracy", "Balanced", "HRS"))
    return Table([Column("Attack"), Column("Radius"), *figures], rows, notes).without_empty_columns()


def _two_lines(label: str) -> str:
    parts = label.rsplit(" at ", 1) if len(label) > _LONGEST_LABEL else [label]
    return "\n".join(plain(part, _LONGEST_LABEL) for part in parts)


def accuracy_bars(
    series: Mapping[str, Mapping[str, tuple[float, Any]]], chance: float | None = None
) -> "Figure":
    """`series` maps each model's name to each attack's label, and that to an accuracy and its interval."""
    labels = list(dict.fromkeys(label for bars in series.values() for label in bars))
    height = 1.2 + len(labels) * max(0.32, 0.16 * len(series)) + 0.1 * len(series)
    figure, axes = new_axes("Accuracy (%), with 95% intervals", height=height)
    thickness = 0.8 / len(series)
    for number, (name, bars) in enumerate(series.items()):
        values = 100 * np.array([value for value, _ in bars.values()])
        ends = 100 * np.array([interval or (value, value) for value, interval in bars.values()])
        axes.barh(
            [labels.index(label) - 0.4 + thickness * (number + 0.5) for label in bars],
            values,
            thickness,
            xerr=np.abs(ends.T - values),
            error_kw={"elinewidth": 1, "capsize": 2},
            color=series_colour(number),
            label=f" {plain(name, 30)}" if name else None,  # matplotlib hides a label that starts with _
        )
    if chance is not None:
        axes.axvline(100 * chance, color="#1f2933", linestyle=":", label="chance")
    if chance is not None or any(series):
        legend_above(figure, 2)
    axes.set_yticks(range(len(labels)), [_two_lines(label) for label in labels], fontsize=8)
    axes.set_xlim(0, 100)
    axes.invert_yaxis()
    return figure


def bars_of(evaluation: Result, labels: Mapping[str, str]) -> dict[str, tuple[float, Any]]:
    return {
        labels[name]: (value, evaluation["intervals"].get(name))
        for name, value in evaluation["accuracy"].items()
        if value is not None
    }


def radius_families(evaluation: Result) -> dict[Family, dict[float, str]]:
    """The attacks that were run at several radii and with otherwise equal settings, by radius."""
    families: dict[Family, dict[float, str]] = {}
    for name in evaluation["intervals"]:
        settings = dict(evaluation["settings"][name])
        if isinstance(eps := settings.pop("eps", None), int | float):
            families.setdefault((attack_kind(name), str(settings)), {})[eps] = name
    return {family: by_radius for family, by_radius in families.items() if len(by_radius) > 1}


def radius_curves(family: Family, evaluations: Mapping[str, Result]) -> "Figure":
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


def accuracy_section(title: str, evaluation: Result, curve: Result | None = None) -> Section:
    """`curve` is a second evaluation, of one attack at several radii."""
    text = ["An image counts only if it is right when clean and at every step of the attack."]
    if curve:
        text[0] += f" The curve uses the first {counted(curve['images'], 'image')}."
    slug, figures = title.lower().replace(" ", "-"), dict[str, Drawing]()
    if len(evaluation["intervals"]) > 1:
        bars = bars_of(evaluation, attack_labels(radii_of(evaluation)))
        figures[slug] = partial(accuracy_bars, {"": bars}, evaluation.get("chance"))
    for number, family in enumerate(radius_families(curve or evaluation), start=1):
        figures[f"accuracy-against-eps-{number}"] = partial(radius_curves, family, {"": curve or evaluation})
    return Section(title, [*text, *evaluation["notes"]], [accuracy_table(evaluation)], figures)
