"""Tables as Markdown, CSV and LaTeX. Whatever a user named stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Rows = list[list[str]]
"""The header, then the body."""

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.2f}"


def number(value: float | None, form: str = ".2f") -> str:
    return "undefined" if value is None else format(value, form)


def markdown(rows: Rows) -> str:
    escaped = [[re.sub(r"([\\|<>*`\[\]])", r"\\\1", cell).replace("\n", " ") for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in (escaped[0], ["---"] * len(rows[0]), *escaped[1:]))


def comma_separated(rows: Rows) -> str:
    text = io.StringIO()
    # A spreadsheet would run a cell that starts like a formula.
    safe = (
        [f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell for cell in row]
        for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()


def latex(rows: Rows) -> str:
    header, *body = (
        " & ".join("".join(_LATEX.get(c, c) for c in cell) for cell in row) + r" \\" for row in rows
    )
    opening = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


FORMATS: dict[str, tuple[str, Callable[[Rows], str]]] = {
    "markdown": (".md", markdown),
    "csv": (".csv", comma_separated),
    "latex": (".tex", latex),
}


def comparison_table(rows: Sequence[Mapping[str, Any]]) -> Rows:
    attacks = list(dict.fromkeys(name for row in rows for name in row["accuracy"]))
    table = [["Model", "Params (M)", "MACs (M)", *(f"{name} (%)" for name in attacks), "Mean (%)"]]
    for row in rows:
        figures = [*(row["accuracy"].get(name) for name in attacks), row["mean"]]
        cells = ["failed" if row["failure"] else percent(value) for value in figures]
        table.append([row["name"], f"{row['params'] / 1e6:.3f}", f"{row['macs'] / 1e6:.1f}", *cells])
    return table


def evaluation_table(evaluation: Mapping[str, Any]) -> Rows:
    table = [["Attack", "Accuracy (%)", "95% interval", "HRS"]]
    for name, value in evaluation["accuracy"].items():
        if value is None:
            table.append([name, "not applicable", "", ""])
        else:
            hrs = percent(evaluation["hrs"][name]) if name in evaluation["hrs"] else ""
            table.append(
                [name, percent(value), " to ".join(map(percent, evaluation["intervals"][name])), hrs]
            )
    if len(evaluation["hrs"]) > 1:
        table += [
            ["mean", percent(evaluation["mean"]), "", ""],
            ["worst case", percent(evaluation["worst_case"]), "", ""],
        ]
    return table


def transfer_table(accuracy: Mapping[str, Mapping[str, float]]) -> Rows:
    return [
        ["Source, target (%)", *accuracy],
        *([source, *map(percent, row.values())] for source, row in accuracy.items()),
    ]


def candidate_table(candidates: Sequence[Mapping[str, Any]]) -> Rows:
    return [["Rank", "Score", "Params", "Architecture"]] + [
        [
            str(rank),
            "failed" if each["score"] is None else f"{each['score']:.6g}",
            f"{each['params']:,}",
            each["arch"],
        ]
        for rank, each in enumerate(candidates, start=1)
    ]


def score_table(rows: Sequence[Mapping[str, Any]]) -> Rows:
    return [[*rows[0]["scores"], "Params", "Architecture"]] + [
        [
            *("failed" if v is None else f"{v:.7g}" for v in row["scores"].values()),
            f"{row['params']:,}",
            row["arch"],
        ]
        for row in rows
    ]


def agreement_table(proxies: Mapping[str, Mapping[str, Any]]) -> Rows:
    def with_interval(found: Mapping[str, Any], name: str) -> str:
        interval = found[f"{name}_interval"]
        return number(found[name]) + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")

    return [
        ["Proxy", "Kendall τ", "Spearman", "τ, equal size", "τ, given clean", "Pick", "Seconds", "Failed"]
    ] + [
        [
            name,
            *(with_interval(found, statistic) for statistic in ("kendall", "spearman")),
            *(number(found[key]) for key in ("kendall_equal_size", "kendall_given_clean", "pick", "seconds")),
            str(found["failures"]),
        ]
        for name, found in proxies.items()
    ]


def operation_table(operations: Mapping[str, Mapping[str, Any]]) -> Rows:
    return [["Operation", "A cell, top", "A cell, all", "Top networks with 0, 1, 2, ... of it"]] + [
        [name, number(use["top_mean"]), number(use["overall_mean"]), " ".join(map(str, use["histogram"]))]
        for name, use in operations.items()
    ]
