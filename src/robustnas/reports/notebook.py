"""Renders a result object for a notebook: HTML, rows for a data frame, and figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable
from robustnas.reports.attack_names import radii_of
from robustnas.reports.contents import Contents
from robustnas.reports.page import Page
from robustnas.reports.section import Json
from robustnas.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Record = dict[str, Any]
_KINDS = {
    "RunResult": "run",
    "Ranking": "search",
    "TrainResult": "train",
    "Evaluation": "evaluate",
    "TransferResult": "transfer",
    "CompareResult": "compare",
    "CorrelationResult": "correlate",
    "ScoreResult": "score",
    "Analysis": "analyze",
    "PredictResult": "predict",
    "ExportResult": "export",
    "DataSummary": "data",
    "ReportResult": "report",
}


def _kind(result: object) -> str:
    return next((_KINDS[each.__name__] for each in type(result).__mro__ if each.__name__ in _KINDS), "")


def _contents(result: object) -> Contents:
    """With the result's folder, if it is still there and has not been used for something else since."""
    contents = Contents(_kind(result), jsonable(result))
    if contents.kind in ("run", "search") and contents.result.get("out"):
        try:
            stored = Contents.of(RunFolder.read(Path(contents.result["out"])))
        except UsageError:
            return contents
        if all(stored.result.get(key) == contents.result.get(key) for key in ("best", "accuracy")):
            return stored
    return contents


def html(result: object) -> str:
    contents = _contents(result)
    title = type(result).__name__
    return Page(title, contents.kind, contents.headlines(), contents.warnings, contents.sections()).fragment()


def plots(result: object) -> dict[str, "Figure"]:
    return {
        name: draw() for section in _contents(result).sections() for name, draw in section.figures.items()
    }


def _scalars(values: Json) -> Record:
    return {key: value for key, value in values.items() if not isinstance(value, dict | list)}


def _ends(interval: Any, prefix: str = "") -> Record:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def _attack_rows(evaluation: Json) -> Iterator[Record]:
    radii = radii_of(evaluation)
    for name, value in evaluation["accuracy"].items():
        yield {
            "attack": name,
            "radius": radii[name],
            "accuracy": value,
            **_ends(evaluation["intervals"].get(name)),
            "balanced": evaluation["balanced"].get(name),
            "hrs": evaluation["hrs"].get(name),
            "images": evaluation["images"],
        }


def _comparison_rows(result: Json) -> Iterator[Record]:
    for row in result["rows"]:
        record = _scalars(row) | _ends(row["worst_case_interval"], "worst_case_")
        for name in result["radii"]:
            record |= {name: row["accuracy"].get(name), **_ends(row["intervals"].get(name), f"{name} ")}
        yield record


def _agreement_rows(result: Json) -> Iterator[Record]:
    for target, proxies in result["targets"].items():
        for proxy, found in proxies.items():
            ends = _ends(found["kendall_interval"], "kendall_") | _ends(
                found["spearman_interval"], "spearman_"
            )
            figures = {key: value for key, value in _scalars(found).items() if not key.endswith("_interval")}
            yield {"target": target, "proxy": proxy, **figures, **ends}


def rows(result: object) -> list[Record]:
    """Flat records of numbers and names. Accuracies are fractions, as in the JSON."""
    values = jsonable(result)
    match _kind(result):
        case "evaluate":
            return list(_attack_rows(values))
        case "run" | "train":
            evaluations = filter(None, (values["evaluation"], values.get("suite")))
            return list({row["attack"]: row for each in evaluations for row in _attack_rows(each)}.values())
        case "search":
            return [each["metrics"] | _scalars(each) for each in values["top"]]
        case "score":
            return [_scalars(row) | row["scores"] for row in values["rows"]]
        case "compare":
            return list(_comparison_rows(values))
        case "correlate":
            return list(_agreement_rows(values))
        case "transfer":
            return [
                {"source": source, "target": target, "accuracy": value}
                | _ends(values["intervals"][source][target])
                for source, row in values["accuracy"].items()
                for target, value in row.items()
            ]
        case "analyze":
            return [
                {"cell": kind, "operation": name, **_scalars(use)}
                for kind, uses in values["cells"].items()
                for name, use in uses.items()
            ]
        case "predict":
            return [_scalars(each) for each in values["predictions"]]
    return [_scalars(values)]
