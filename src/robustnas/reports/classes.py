"""Accuracy by class, and which classes are confused."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustnas.reports.attack_names import attack_labels, radii_of
from robustnas.reports.section import Drawing, Json, Section, counted
from robustnas.reports.style import grouped_bars, legend_above, new_axes, new_figure, plain, series_colour
from robustnas.reports.table import Cell, Column, Estimate, Table, counts, percentages

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_CLASSES = 20
"""Up to this many, each is named in plots and listed in the terminal."""
_MOST_ATTACKS, _MOST_CONFUSIONS, _WEAKEST_CLASSES = 4, 10, 10
_NO_CLASS = "no class"


def _shown_attacks(evaluation: Json) -> list[str]:
    """All of a few attacks. Of many, the first and the strongest."""
    names = list(evaluation["per_class"])
    if len(names) <= _MOST_ATTACKS:
        return names
    return [names[0], min(names[1:], key=lambda name: evaluation["accuracy"][name])]


def _chance_text(evaluation: Json) -> str:
    present = {name: count for name, count in evaluation["class_counts"].items() if count}
    return (
        f"The images are of {counted(len(present), 'class', 'classes')}. Always predicting the most common, "
        f"{max(present, key=present.__getitem__)!r}, gives {evaluation['chance']:.1%}, "
        f"or {1 / len(present):.1%} balanced."
    )


def _class_table(evaluation: Json, splits: Json | None = None, weakest: int | None = None) -> Table:
    """One row per class that has images, or only for the `weakest` under the last attack shown.

    `splits` has the size of each class in each split of the data, of which the training images' is shown.
    """
    attacks, radii = _shown_attacks(evaluation), radii_of(evaluation)
    per_class, images = evaluation["per_class"], evaluation["class_counts"]
    trained_on = (splits or {}).get("train", {})
    names, title = [name for name, count in images.items() if count], "Accuracy by class"
    notes = []
    if empty := len(images) - len(names):
        notes.append(f"Left out: {counted(empty, 'class', 'classes')} without images here.")
    if weakest is not None and len(names) > weakest:
        title = f"The {weakest} weakest of {len(names):,} classes"
        names = sorted(
            names, key=lambda name: [*(per_class[a][name] for a in reversed(attacks)), -images[name]]
        )[:weakest]
    columns = [Column("Class"), counts("Trained on"), counts("Images")]
    columns += [percentages(attack, detail=radii[attack]) for attack in attacks]
    rows = [
        [name, trained_on.get(name), images[name], *(per_class[a][name] for a in attacks)] for name in names
    ]
    return Table(columns, rows, notes, title).without_empty_columns()


def _predicted_names(evaluation: Json) -> list[str]:
    return [*evaluation["classes"], _NO_CLASS][: len(evaluation["confusion"][0])]


def _confusion_table(evaluation: Json) -> Table:
    """The whole matrix. Its columns are numbered, since names would make it too wide."""
    names = evaluation["classes"]
    headings = [*map(str, range(len(names))), _NO_CLASS][: len(evaluation["confusion"][0])]
    rows: list[list[Cell]] = [
        [name if name == str(number) else f"{number} {name}", *row]
        for number, (name, row) in enumerate(zip(names, evaluation["confusion"], strict=True))
    ]
    title = "Clean images by true class (rows) and predicted class (columns)"
    return Table([Column("True"), *map(counts, headings)], rows, title=title)


def _common_mistakes(evaluation: Json) -> Table:
    matrix, names = np.array(evaluation["confusion"]), _predicted_names(evaluation)
    totals = matrix.sum(axis=1)
    np.fill_diagonal(matrix, 0)
    order = np.argsort(-matrix, axis=None, kind="stable")[:_MOST_CONFUSIONS]
    rows: list[list[Cell]] = [
        [names[true], names[predicted], int(matrix[true, predicted]), int(totals[true])]
        for true, predicted in zip(*np.unravel_index(order, matrix.shape), strict=True)
        if matrix[true, predicted]
    ]
    columns = [Column("True class"), Column("Predicted"), counts("Images"), counts("Of")]
    return Table(columns, rows, title="The most common mistakes on clean images")


def _confusion_map(evaluation: Json) -> "Figure":
    matrix, names = np.array(evaluation["confusion"]), _predicted_names(evaluation)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    figure = new_figure(5.2, min(4.6, 2 + 0.35 * len(matrix)))
    axes = figure.add_subplot(xlabel="Predicted class", ylabel="True class")
    image = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    if len(matrix) > _FEW_CLASSES:
        figure.colorbar(image, label="Share of the true class's clean images (%)", shrink=0.8)
        return figure
    labels, size = [plain(name, 16) for name in names], 8 if len(matrix) <= 12 else 6
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", fontsize=size)
    axes.set_yticks(range(len(matrix)), labels[: len(matrix)], fontsize=size)
    for row, column in zip(*np.nonzero(matrix), strict=True):
        shade = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", fontsize=size, color=shade)
    return figure


def _class_plot(evaluation: Json) -> "Figure":
    attacks, labels = _shown_attacks(evaluation), attack_labels(radii_of(evaluation))
    names = [name for name, count in evaluation["class_counts"].items() if count]
    series = {
        labels[a]: {name: Estimate(evaluation["per_class"][a][name]) for name in names} for a in attacks
    }
    if len(names) > _FEW_CLASSES:
        figure, axes = new_axes("Classes, from the best to the worst under each attack", "Accuracy (%)")
        for number, (label, classes) in enumerate(series.items()):
            ordered = sorted((100 * each.value for each in classes.values()), reverse=True)
            axes.stairs(ordered, baseline=None, color=series_colour(number), label=plain(label))
        axes.set_ylim(-2, 102)
    else:
        figure, axes = grouped_bars("Accuracy (%)", series, 100)
        axes.set_xlim(0, 100)
    legend_above(figure, 2)
    return figure


def class_sections(evaluation: Json, splits: Json | None = None) -> list[Section]:
    if not evaluation.get("per_class"):
        return []
    is_few, whole = len(evaluation["classes"]) <= _FEW_CLASSES, _class_table(evaluation, splits)
    tables = [whole if is_few else _class_table(evaluation, splits, _WEAKEST_CLASSES)]
    figures: dict[str, Drawing] = {}
    if len(whole.rows) > 1:
        figures["accuracy-by-class"] = partial(_class_plot, evaluation)
    if evaluation.get("confusion"):
        figures["confusion-matrix"] = partial(_confusion_map, evaluation)
        if (table := _confusion_table(evaluation) if is_few else _common_mistakes(evaluation)).rows:
            tables.append(table)
    details = [] if whole in tables else [whole]
    return [Section("Classes", [_chance_text(evaluation)], tables, figures, details=details)]
