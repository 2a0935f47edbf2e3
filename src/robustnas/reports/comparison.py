"""The table of `compare`: candidates, their means over seeds, and their paired differences."""

from collections.abc import Callable
from functools import partial
from typing import Any

from robustnas.reports import formats
from robustnas.reports.accuracy import accuracy_bars, bars_of
from robustnas.reports.attack_names import is_adversarial
from robustnas.reports.headline import ROBUST_MEANING
from robustnas.reports.section import Json, Section, counted
from robustnas.reports.table import Cell, Column, Estimate, Table, counts, estimate, percentages

_ROBUST = "Robust"
_SIZES = (Column("Params (M)", ".3f", 1e-6), Column("MACs (M)", ".1f", 1e-6))


def _seeds(result: Json) -> int:
    return len(result.get("seeds") or [0])


def as_evaluation(result: Json, row: Json) -> Json:
    """A candidate's figures, with the keys that an evaluation has."""
    return {**row, "images": result["images"], "budgets": result["radii"], "threat": result.get("threat")}


def _radii(result: Json) -> dict[str, str]:
    """By heading: the robust accuracy's if there is one, then each attack's."""
    radii, threat = result["radii"], result.get("threat") or ""
    is_measured = threat or any(row.get("worst_case") is not None for row in result["rows"])
    return {_ROBUST: threat, **radii} if is_measured and any(map(is_adversarial, radii)) else dict(radii)


def _figures(result: Json, row: Json) -> dict[str, tuple[float | None, Any]]:
    """A row's or a difference's figures by heading, each with its interval."""
    figures = {name: (row["accuracy"].get(name), row["intervals"].get(name)) for name in _radii(result)}
    if _ROBUST in figures:
        figures[_ROBUST] = row.get("worst_case"), row.get("worst_case_interval")
    suites = result.get("suites") or {}
    if len(suites) < 2:
        return figures | {"Mean": (row["mean"], row.get("mean_interval"))}
    return figures | {
        f"Mean of {suite}": (row["suite_means"].get(suite), row["suite_intervals"].get(suite))
        for suite in suites
    }


def _against_first(result: Json) -> dict[str, Json]:
    """Each candidate's difference from the first that did not fail."""
    differences = result.get("differences") or []
    return {each["name"]: each for each in differences if each["against"] == differences[0]["against"]}


def _finished(row: Json) -> int:
    return sum(not run["failure"] for run in row["runs"])


def _missing(row: Json) -> str | None:
    """What stands in place of a figure that the row lacks."""
    return "failed" if any(each.get("failure") for each in (row, *row.get("runs", ()))) else None


def _notes(result: Json, rows: list[list[Cell]]) -> list[str]:
    images = counted(result["images"], "test image")
    notes = [ROBUST_MEANING] if _ROBUST in _radii(result) else []
    if _seeds(result) == 1:
        interval = " The 95% interval is over images." if notes else ""
        return [
            f"Accuracy on {images}, from one seed. Another seed may move it by several points.{interval}",
            *notes,
        ]
    notes.insert(
        0, f"Accuracy on {images}: the mean of {_seeds(result)} seeds ± the half-width of its 95% t interval."
    )
    if any(isinstance(cell, Estimate) and cell.covers_everything() for row in rows for cell in row):
        notes.append("An interval in brackets covers every possible value, so use more seeds.")
    if _against_first(result):
        notes.append("Differences are paired by seed. One whose interval includes 0 may be due to chance.")
    return notes


def comparison_table(result: Json) -> Table:
    """For reading. With several seeds, a row for each difference follows the candidates."""
    several = _seeds(result) > 1
    short = several and any(_finished(row) < _seeds(result) for row in result["rows"])

    def cells(row: Json, *, signed: bool = False) -> list[Cell]:
        return [
            estimate(value, interval if several or heading == _ROBUST else None, signed=signed)
            or _missing(row)
            for heading, (value, interval) in _figures(result, row).items()
        ]

    columns = [Column("Model"), *_SIZES]
    columns += [
        percentages(heading, plus_minus=several, detail=_radii(result).get(heading, ""))
        for heading in _figures(result, result["rows"][0])
    ]
    rows: list[list[Cell]] = []
    for row in result["rows"]:
        rows.append([row["name"], row["params"], row["macs"], *cells(row)])
        if short:
            rows[-1].append(_finished(row))
    for name, difference in _against_first(result).items() if several else ():
        rows.append([f"{name} − {difference['against']}", None, None, *cells(difference, signed=True)])
        if short:
            rows[-1].append(len(difference["seeds"]))
    return Table([*columns, counts("Seeds")] if short else columns, rows, _notes(result, rows))


def comparison_sheet(result: Json) -> Table:
    """For programs: one row per candidate, and one number per cell."""
    rows, differences = result["rows"], _against_first(result)
    columns: list[tuple[Column, list[Cell]]] = [
        (Column("Model"), [row["name"] for row in rows]),
        (_SIZES[0], [row["params"] for row in rows]),
        (_SIZES[1], [row["macs"] for row in rows]),
    ]
    figures = [_figures(result, row) for row in rows]
    for heading in figures[0]:
        values = [each[heading][0] for each in figures]
        cells: list[Cell] = [
            _missing(row) if value is None else value for row, value in zip(rows, values, strict=True)
        ]
        columns.append((percentages(heading), cells))

    def add_interval(heading: str, intervals: list[Any]) -> None:
        if any(intervals):
            for end, name in enumerate(("low", "high")):
                ends = [interval[end] if interval else None for interval in intervals]
                columns.append((percentages(f"{heading} {name}", missing=""), ends))

    for heading in figures[0]:
        add_interval(heading, [each[heading][1] for each in figures])
    if _seeds(result) > 1:
        columns.append((Column("Seeds", "d"), [_finished(row) for row in rows]))
    if _seeds(result) > 1 and differences:
        paired = [differences.get(row["name"]) for row in rows]
        columns.append((Column("Difference from"), [each["against"] if each else None for each in paired]))
        for heading in figures[0]:
            gaps = [_figures(result, each)[heading] if each else (None, None) for each in paired]
            columns.append((percentages(f"{heading} difference", missing=""), [gap[0] for gap in gaps]))
            add_interval(f"{heading} difference", [gap[1] for gap in gaps])
    for name, radius in _radii(result).items():
        if radius:
            columns.append((Column(f"{name} radius"), [radius] * len(rows)))
    return Table([column for column, _ in columns], list(zip(*(cells for _, cells in columns), strict=True)))


FORMATS: dict[str, tuple[str, Callable[[Json], str]]] = {
    "markdown": (".md", lambda result: formats.markdown(comparison_table(result))),
    "csv": (".csv", lambda result: formats.comma_separated(comparison_sheet(result))),
    "latex": (".tex", lambda result: formats.latex(comparison_table(result))),
}
"""Each format's file extension, and its text for a result."""


def _seed_table(result: Json) -> Table:
    radii, rows = _radii(result), list[list[Cell]]()
    for row in result["rows"]:
        for run in row["runs"]:
            figures = {_ROBUST: run.get("worst_case"), **run["accuracy"]}
            rows.append([row["name"], run["seed"], *(_missing(run) or figures.get(name) for name in radii)])
    columns = [Column("Model"), Column("Seed", "d"), *(percentages(a, detail=radii[a]) for a in radii)]
    return Table(columns, rows, title="Each seed")


def comparison_sections(result: Json) -> list[Section]:
    series = {row["name"]: bars for row in result["rows"] if (bars := bars_of(as_evaluation(result, row)))}
    figures = {"comparison": partial(accuracy_bars, series, result.get("chance"))} if series else {}
    captions = [f"The plot's intervals are over {'seeds' if _seeds(result) > 1 else 'the test images'}."]
    candidates = Table(
        [Column("Model"), counts("Parameters"), counts("Cells"), counts("Channels"), Column("Architecture")],
        [
            [row["name"], row["params"], row.get("cells"), row.get("channels"), row["arch"]]
            for row in result["rows"]
        ],
    )
    details = [candidates.without_empty_columns()]
    if _seeds(result) > 1:
        details.append(_seed_table(result))
    return [
        Section("Comparison", [], [comparison_table(result)], figures, captions if series else []),
        Section("Candidates", details=details),
    ]
