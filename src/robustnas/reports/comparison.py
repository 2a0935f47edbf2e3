"""The table of `compare`: candidates, their means over seeds, and their paired differences."""

from collections.abc import Callable
from functools import partial
from typing import Any

from robustnas.reports import formats
from robustnas.reports.accuracy import accuracy_bars, attack_labels, bars_of
from robustnas.reports.section import Result, Section, counted
from robustnas.reports.table import Cell, Column, Estimate, Table, counts, estimate, percentages

_SIZES = (Column("Params (M)", ".3f", 1e-6), Column("MACs (M)", ".1f", 1e-6))


def _seeds(result: Result) -> int:
    return len(result.get("seeds") or [0])


def _figures(result: Result, row: Result) -> dict[str, tuple[float | None, Any]]:
    """A row's or a difference's figures by heading, each with its interval."""
    figures = {name: (row["accuracy"].get(name), row["intervals"].get(name)) for name in result["radii"]}
    suites = result.get("suites") or {}
    if len(suites) < 2:
        return figures | {"Mean": (row["mean"], row.get("mean_interval"))}
    return figures | {
        f"Mean of {suite}": (row["suite_means"].get(suite), row["suite_intervals"].get(suite))
        for suite in suites
    }


def _against_first(result: Result) -> dict[str, Result]:
    """Each candidate's difference from the first that did not fail."""
    differences = result.get("differences") or []
    return {each["name"]: each for each in differences if each["against"] == differences[0]["against"]}


def _finished(row: Result) -> int:
    return sum(not run["failure"] for run in row["runs"])


def _notes(result: Result, rows: list[list[Cell]]) -> list[str]:
    images = counted(result["images"], "test image")
    if _seeds(result) == 1:
        return [f"Accuracy on {images}, from one seed. Another seed may move it by several points."]
    notes = [
        f"Accuracy on {images}: the mean of {_seeds(result)} seeds ± the half-width of its 95% t interval."
    ]
    if any(isinstance(cell, Estimate) and cell.says_nothing() for row in rows for cell in row):
        notes.append("An interval in brackets covers every possible value, so use more seeds.")
    if _against_first(result):
        notes.append(
            "A difference pairs the two candidates seed by seed. If its interval covers 0, it may be luck."
        )
    return notes


def comparison_table(result: Result) -> Table:
    """For reading. With several seeds, a row for each difference follows the candidates."""
    several = _seeds(result) > 1
    short = several and any(_finished(row) < _seeds(result) for row in result["rows"])

    def cells(row: Result, *, signed: bool = False) -> list[Cell]:
        return [
            "failed" if row.get("failure") else estimate(value, interval if several else None, signed=signed)
            for value, interval in _figures(result, row).values()
        ]

    columns = [Column("Model"), *_SIZES]
    columns += [
        percentages(heading, plus_minus=True, detail=result["radii"].get(heading, ""))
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


def comparison_sheet(result: Result) -> Table:
    """For programs: a row a candidate, and one number a cell."""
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
            "failed" if row["failure"] else value for row, value in zip(rows, values, strict=True)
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
    for name, radius in result["radii"].items():
        if radius:
            columns.append((Column(f"{name} radius"), [radius] * len(rows)))
    return Table([column for column, _ in columns], list(zip(*(cells for _, cells in columns), strict=True)))


FORMATS: dict[str, tuple[str, Callable[[Result], str]]] = {
    "markdown": (".md", lambda result: formats.markdown(comparison_table(result))),
    "csv": (".csv", lambda result: formats.comma_separated(comparison_sheet(result))),
    "latex": (".tex", lambda result: formats.latex(comparison_table(result))),
}
"""Each format's file ending, and its text for a result."""


def _seed_table(result: Result) -> Table:
    radii = result["radii"]
    rows: list[list[Cell]] = [
        [row["name"], run["seed"], *("failed" if run["failure"] else run["accuracy"].get(a) for a in radii)]
        for row in result["rows"]
        for run in row["runs"]
    ]
    columns = [Column("Model"), Column("Seed", "d"), *(percentages(a, detail=radii[a]) for a in radii)]
    return Table(columns, rows, title="Each seed")


def comparison_sections(result: Result) -> list[Section]:
    labels = attack_labels(result["radii"])
    series = {row["name"]: bars for row in result["rows"] if (bars := bars_of(row, labels))}
    figures = {"comparison": partial(accuracy_bars, series, result.get("chance"))} if series else {}
    text = [f"The plot's intervals are over {'seeds' if _seeds(result) > 1 else 'the test images'}."]
    entrants = Table(
        [Column("Model"), counts("Parameters"), counts("Cells"), counts("Channels"), Column("Architecture")],
        [
            [row["name"], row["params"], row.get("cells"), row.get("channels"), row["arch"]]
            for row in result["rows"]
        ],
    )
    details = [entrants.without_empty_columns()]
    if _seeds(result) > 1:
        details.append(_seed_table(result))
    return [
        Section("Comparison", text if series else [], [comparison_table(result)], figures),
        Section("Entrants", tables=details),
    ]
