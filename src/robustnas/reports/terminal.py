"""The lines that commands print. Each function takes a result as JSON."""

import textwrap
from collections.abc import Iterable

from robustnas.reports.accuracy import accuracy_table
from robustnas.reports.candidates import candidate_table, operation_table, outcome_text, score_text
from robustnas.reports.classes import (
    FEW_CLASSES,
    chance_text,
    class_table,
    commonest_mistakes,
    confusion_table,
)
from robustnas.reports.merging import merging_table, merging_text, surrogate_text
from robustnas.reports.proxies import agreement_table, correlation_heading, score_table
from robustnas.reports.run import baseline_table, baseline_text, latency_text, plan_text, race_table
from robustnas.reports.section import Result
from robustnas.reports.table import Table, printable
from robustnas.reports.transfer import transfer_table

_WIDTH, _WEAKEST_CLASSES = 100, 10


def wrapped(sentences: Iterable[str]) -> list[str]:
    text = printable(" ".join(sentences))
    return textwrap.wrap(text, _WIDTH, break_on_hyphens=False, break_long_words=False)


def table_lines(table: Table) -> list[str]:
    title = [f"{table.title}:"] if table.title else []
    return [*title, *table.lines(), *wrapped(table.notes)]


def network_lines(result: Result) -> list[str]:
    size = f"{result['params']:,} parameters"
    if result.get("macs") is not None:
        size += f", {result['macs']:,} multiply-accumulates (MACs) an image"
    lines = [f"Architecture  {result['arch']}", f"Size          {size}"]
    if result.get("latency"):
        lines.append(f"Latency       {latency_text(result['latency'])}")
    return [*lines, ""]


def accuracy_lines(evaluation: Result) -> list[str]:
    notes = (line for note in evaluation["notes"] for line in wrapped([note]))
    return [*table_lines(accuracy_table(evaluation)), *notes]


def class_lines(evaluation: Result, splits: Result | None = None) -> list[str]:
    """Every class and the whole confusion matrix if they are few, and otherwise the worst of each."""
    if not evaluation.get("per_class"):
        return []
    few = len(evaluation["classes"]) <= FEW_CLASSES
    lines = ["", *table_lines(class_table(evaluation, splits, None if few else _WEAKEST_CLASSES))]
    lines += wrapped([chance_text(evaluation)])
    if evaluation.get("confusion"):
        table = confusion_table(evaluation) if few else commonest_mistakes(evaluation)
        if table.rows:
            lines += ["", *table_lines(table)]
    return lines


def evaluation_lines(evaluation: Result) -> list[str]:
    return [*accuracy_lines(evaluation), *class_lines(evaluation)]


def search_explanation(search: Result) -> list[str]:
    """What the score means, what the search cost, and what ES-CRNA-ME merged and saved."""
    lines, findings = wrapped([outcome_text(search)]), search.get("findings") or {}
    if search.get("evaluator"):
        lines += wrapped([score_text(search["evaluator"])])
    if findings.get("merging"):
        lines += ["", *wrapped(merging_text(search)), *table_lines(merging_table(search))]
    if findings.get("surrogate"):
        lines += ["", *wrapped([surrogate_text(search)])]
    return lines


def search_lines(search: Result) -> list[str]:
    return [*table_lines(candidate_table(search["top"])), "", *search_explanation(search)]


def run_lines(result: Result) -> list[str]:
    """The accuracy comes last, where a terminal leaves it in view."""
    lines = wrapped([result.get("choice") or ""])
    if result.get("plan"):
        lines += [*wrapped(plan_text(result)), *table_lines(race_table(result))]
    else:
        lines += search_explanation(result["search"])
    lines += [*class_lines(result["evaluation"], result.get("class_counts")), "", *network_lines(result)]
    lines += accuracy_lines(result["evaluation"])
    if result.get("suite"):
        lines += ["", *accuracy_lines(result["suite"])]
    if result.get("baseline"):
        lines += ["", *wrapped([baseline_text(result)]), *table_lines(baseline_table(result))]
    return lines


def transfer_lines(result: Result) -> list[str]:
    return table_lines(transfer_table(result))


def score_lines(result: Result) -> list[str]:
    table = score_table(result["rows"])
    return [*table.lines(), *table.notes]


def analysis_lines(result: Result) -> list[str]:
    lines = []
    for kind, operations in result["cells"].items():
        lines.append(f"The {kind} cell, in the top {result['top']} of {result['candidates']}:")
        lines += [*table_lines(operation_table(operations)), ""]
    return lines


def correlation_lines(result: Result) -> list[str]:
    lines: list[str] = []
    notes: list[str] = []
    for target, proxies in result["targets"].items():
        table = agreement_table(proxies)
        lines += [f"Against {printable(target)}, on {correlation_heading(result)}:", *table.lines(), ""]
        notes += table.notes
    return lines + wrapped(dict.fromkeys(notes))
