"""Accuracy on images that were attacked on another model."""

from robustnas.reports.accuracy import images_text
from robustnas.reports.attack_names import attack_label, radius_text
from robustnas.reports.section import Json, Section
from robustnas.reports.table import Cell, Column, Table, estimate, percentages


def transfer_sections(result: Json) -> list[Section]:
    accuracy, attack = result["accuracy"], result["attack"]
    targets = list(result["clean"])
    rows: list[list[Cell]] = [
        [source, *(estimate(row[target], result["intervals"][source][target]) for target in targets)]
        for source, row in accuracy.items()
    ]
    rows.append(["no attack", *result["clean"].values()])
    label = attack_label(attack, radius_text(attack, result.get("settings") or {}))
    note = (
        f"Each column's accuracy on {images_text(result)} attacked on each row's model by {label}, with 95% "
        "intervals. The diagonal is the white-box attack."
    )
    return [Section("Transfer", tables=[Table([Column("Source"), *map(percentages, targets)], rows, [note])])]
