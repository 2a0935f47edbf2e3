"""Several run folders in the same tables and plots."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from robustnas.reports.accuracy import accuracy_bars, radius_curves, radius_families, robust_bar
from robustnas.reports.attack_names import attack_kind, attack_label, radii_of
from robustnas.reports.candidates import progress_plot, score_text
from robustnas.reports.comparison import as_evaluation
from robustnas.reports.contents import Contents
from robustnas.reports.headline import ROBUST_MEANING, robust_accuracy, threat_of, why_no_robust_accuracy
from robustnas.reports.proxies import agreement_table
from robustnas.reports.searches import read_search
from robustnas.reports.section import Drawing, Json, Section
from robustnas.reports.table import Cell, Column, Estimate, Table, counts, percentages
from robustnas.reports.training import validation_curves, validation_plot

Folders = Mapping[str, Contents]
_LONGEST_SETTING = 200


def _models(folders: Folders) -> Iterator[tuple[str, Json, list[Json]]]:
    """Each measured model's name, its result and its evaluations. `compare` gives one per candidate."""
    for name, contents in folders.items():
        result = contents.result
        if contents.evaluation:
            yield name, result, [contents.evaluation, *filter(None, [result.get("suite")])]
        elif contents.kind == "compare" and contents.folder and result:
            settings = dict(contents.folder.settings["attacks"])
            for row in result["rows"]:
                if not row["failure"]:
                    yield (
                        f"{name}: {row['name']}",
                        row,
                        [{**as_evaluation(result, row), "settings": settings}],
                    )


def _accuracy(folders: Folders) -> Iterator[Section]:
    """One column for each distinct attack: `pgd-linf` may be at another radius in each folder."""
    attacks: dict[str, tuple[str, str]] = {}
    rows: list[tuple[list[Cell], dict[str, Estimate]]] = []
    series: dict[str, dict[str, Estimate]] = {}
    notes = ["Intervals are 95%: over seeds for a comparison of several seeds, and otherwise over images."]
    for name, result, evaluations in _models(folders):
        measured: dict[str, Estimate] = {}
        for evaluation in evaluations:
            radii = radii_of(evaluation)
            for attack, value in evaluation["accuracy"].items():
                if value is not None:
                    key = json.dumps([attack_kind(attack), evaluation["settings"][attack]], sort_keys=True)
                    attacks.setdefault(key, (attack, radii[attack]))
                    measured.setdefault(key, Estimate(value, evaluation["intervals"].get(attack)))
        main = evaluations[0]
        robust: list[Cell] = [None, None]
        if figure := robust_accuracy(main):
            robust = [figure, threat_of(main)]
            notes.append(ROBUST_MEANING)
        elif reason := why_no_robust_accuracy(main):
            robust = ["unknown", None]
            notes.append(f"{name} has no robust accuracy: {reason}.")
        rows.append(
            ([name, *robust, result.get("params"), result.get("latency_ms"), main["images"]], measured)
        )
        if measured:
            series[name] = robust_bar(main) | {attack_label(*attacks[k]): v for k, v in measured.items()}
    if not attacks:
        return
    columns = [Column("Folder"), percentages("Robust", missing=""), Column("Radius"), counts("Parameters")]
    columns += [Column("Latency (ms)", ".3g"), counts("Images")]
    columns += [percentages(attack, missing="", detail=radius) for attack, radius in attacks.values()]
    cells = [[*start, *map(measured.get, attacks)] for start, measured in rows]
    table = Table(columns, cells, list(dict.fromkeys(notes))).without_empty_columns()
    figures: dict[str, Drawing] = {"accuracy": partial(accuracy_bars, series)}
    curves = {n: c.result.get("curve") or c.evaluation for n, c in folders.items() if c.evaluation}
    families = dict.fromkeys(family for curve in curves.values() for family in radius_families(curve))
    for number, family in enumerate(families, start=1):
        figures[f"accuracy-against-eps-{number}"] = partial(radius_curves, family, curves)
    yield Section("Accuracy", tables=[table])
    yield Section("Accuracy by attack and radius", figures=figures)


def _training(folders: Folders) -> Iterator[Section]:
    by_attack: dict[str, dict[str, Mapping[int, float]]] = {}
    for name, contents in folders.items():
        for attack, curve in validation_curves(contents.history().get("epochs", ())).items():
            if len(curve) > 1:
                by_attack.setdefault(attack, {})[name] = curve
    figures = {
        f"validation-accuracy-{number}": partial(validation_plot, curves, attack=attack)
        for number, (attack, curves) in enumerate(by_attack.items(), start=1)
        if len(curves) > 1
    }
    if figures:
        yield Section("Training", ["Each folder is validated at its own recipe's radius."], figures=figures)


def _searches(folders: Folders) -> Iterator[Section]:
    """Searches share a table and a plot only if their scores mean the same."""
    groups: dict[str, dict[str, Contents]] = {}
    for name, contents in folders.items():
        if (search := contents.stage("search")) and search.folder and search.result:
            groups.setdefault(score_text(search.folder.settings["evaluator"]), {})[name] = search
    for number, (meaning, searches) in enumerate(groups.items(), start=1):
        columns = [Column("Folder"), Column("Strategy"), counts("Candidates"), Column("Best score", ".6g")]
        rows: list[list[Cell]] = []
        candidates = {}
        for name, search in searches.items():
            assert search.folder
            result, best = search.result, search.result["best"]
            strategy = search.folder.settings["strategy"][0]
            rows.append([name, strategy, result["evaluations"], best["score"], best["params"], best["arch"]])
            if (record := read_search(search.folder)).exact_ranking:
                candidates[name] = record.candidates
        figures = (
            {f"search-progress-{number}": partial(progress_plot, candidates)} if len(candidates) > 1 else {}
        )
        table = Table([*columns, counts("Params"), Column("Architecture")], rows)
        yield Section("Search", [meaning], [table], figures)


def _correlations(folders: Folders) -> Iterator[Section]:
    targets: dict[str, dict[str, Json]] = {}
    for name, contents in folders.items():
        if contents.kind == "correlate" and contents.result:
            for target, proxies in contents.result["targets"].items():
                targets.setdefault(target, {}).update({f"{name}: {p}": found for p, found in proxies.items()})
    for target, proxies in targets.items():
        yield Section(f"Against {target}", tables=[agreement_table(proxies)])


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key, text


def _differing_settings(folders: Folders) -> Iterator[Section]:
    """For the folders of each command."""
    for kind in dict.fromkeys(contents.kind for contents in folders.values()):
        flat = {n: dict(_flat(c.folder.settings)) for n, c in folders.items() if c.kind == kind and c.folder}
        rows = [
            [key, *(each.get(key, "")[:_LONGEST_SETTING] for each in flat.values())]
            for key in dict.fromkeys(key for each in flat.values() for key in each)
            if len({each.get(key) for each in flat.values()}) > 1
        ]
        if rows:
            table = Table([Column("Setting"), *map(Column, flat)], rows)
            yield Section(f"Settings of {kind} that differ", tables=[table])


def shared_warnings(folders: Folders) -> list[str]:
    warnings = [f"{name}: {text}" for name, contents in folders.items() for text in contents.warnings]
    data = [c.folder.settings.get("data") or {} for c in folders.values() if c.folder]
    if any(len({each[split] for each in data if each.get(split)}) > 1 for split in ("train", "test")):
        warnings.insert(0, "These folders record different data, so their figures may not be comparable.")
    return warnings


def shared_sections(folders: Folders) -> list[Section]:
    parts = (_accuracy, _training, _searches, _correlations, _differing_settings)
    return [section for part in parts for section in part(folders)]


def own_sections(contents: Contents, number: int) -> list[Section]:
    """One folder's sections, with its number before each figure's name."""
    return [
        replace(section, figures={f"{number}-{name}": draw for name, draw in section.figures.items()})
        for section in contents.sections()
    ]
