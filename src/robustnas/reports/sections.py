"""Chooses what a run folder's report shows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from robustnas.core.files import jsonable
from robustnas.networks.weights import read_tensor_file
from robustnas.reports import plots, tables
from robustnas.reports.diagrams import cell_diagram
from robustnas.reports.searches import operation_use, read_search
from robustnas.runs.folder import CHECKPOINT, EXAMPLES, RunFolder
from robustnas.spaces.catalogue import space_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result = Mapping[str, Any]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figures: dict[str, "Figure"] = field(default_factory=dict)
    table: tables.Rows | None = None
    code: str = ""
    picture: bytes = b""


def sections_of(folder: RunFolder) -> list[Section]:
    result = folder.result() or {}
    search = folder if folder.kind == "search" else folder.stage("search")
    training = folder if folder.kind == "train" else folder.stage("train")
    sections: list[Section] = []
    if arch := result.get("arch") or result.get("best", {}).get("arch"):
        sections.append(_architecture(arch))
    evaluation = result if folder.kind == "evaluate" else result.get("evaluation")
    for title, measured in (("Accuracy under attack", evaluation), ("The suite", result.get("suite"))):
        if measured:
            sections.append(
                _evaluation(title, measured, result.get("curve") if measured is evaluation else None)
            )
    if (folder.path / EXAMPLES).exists():
        text = "The first test images, with the predicted class. A cross marks a wrong one."
        sections.append(Section("Examples", text, picture=(folder.path / EXAMPLES).read_bytes()))
    if search:
        sections += _search(search)
    for number, ranking in enumerate(result.get("refinement", ()), start=1):
        text = "Robust validation accuracy after short training."
        sections.append(Section(f"Refinement, round {number}", text, table=tables.candidate_table(ranking)))
    if training:
        sections += _training(training)
    if result:
        sections += _tabular(folder.kind, result)
    return sections


def _architecture(arch: str) -> Section:
    space = space_of(arch)
    cells = space.cells(arch) if space else {}
    figures = {f"cell-{kind}": cell_diagram(f"The {kind} cell", edges) for kind, edges in cells.items()}
    return Section(
        "Architecture", "Each numbered node sums the arrows that reach it." * bool(cells), figures, code=arch
    )


def _evaluation(title: str, evaluation: Result, curve: Result | None) -> Section:
    text = f"On {evaluation['images']:,} test images. "
    text += "An image counts only if it is right when clean and at every iterate."
    if curve:
        text += f" The curve uses the first {curve['images']:,}."
    figures = (
        {title.lower().replace(" ", "-"): plots.attack_bars(evaluation)} if evaluation["intervals"] else {}
    )
    figures |= plots.radius_curves(curve or evaluation)
    return Section(
        title, " ".join([text, *evaluation["notes"]]), figures, tables.evaluation_table(evaluation)
    )


def _search(folder: RunFolder) -> Iterator[Section]:
    record, result, settings = read_search(folder), folder.result() or {}, folder.settings
    if not record.exact_ranking:
        return
    statuses = [outcome.status for outcome in record.candidates]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    evaluator = settings["evaluator"]
    measure = (
        f"the {evaluator['proxy'][0]} proxy" if "proxy" in evaluator else f"the {evaluator['name']} evaluator"
    )
    strategy, space = settings["strategy"][0], settings["space"][0]
    text = f"The {strategy} strategy with {measure}, in the {space} space: {counts}."
    figures = {"search-progress": plots.search_progress(record.candidates)}
    if result:
        figures["pareto-front"] = plots.pareto_front(
            [o for o in record.candidates if o.score is not None], result["pareto"]
        )
    yield Section("Search", text, figures, tables.candidate_table(jsonable(record.exact_ranking[:5])))
    best = [outcome.arch for outcome in record.exact_ranking[: record.default_top]]
    if uses := operation_use(best, [outcome.arch for outcome in record.candidates]):
        yield Section(
            "Operations",
            figures={f"operations-{k}": plots.operation_bars(k, u, len(best)) for k, u in uses.items()},
        )
    findings = result.get("findings", {})
    if merging := findings.get("merging"):
        rows = [
            [name, ", ".join(group), f"{merging['coefficients'][name]:.2f}"]
            for name, group in merging["groups"].items()
        ]
        figures = {"attack-correlation": plots.heat_map(merging["evaluations"], merging["correlation"])}
        text = f"{len(rows)} of {len(merging['evaluations'])} evaluations were still run."
        yield Section("Merged evaluations", text, figures, [["Run", "Stands for", "k"], *rows])
    if pairs := findings.get("surrogate"):
        predicted, measured = zip(*pairs, strict=True)
        figures = {
            "surrogate-fit": plots.scatter(
                predicted, measured, "Predicted rank, standardised", "Measured score"
            )
        }
        yield Section("Surrogate", "Each prediction was made before its candidate was measured.", figures)


def _training(folder: RunFolder) -> Iterator[Section]:
    history, checkpoint = folder.result(), folder.path / CHECKPOINT
    if history is None and checkpoint.exists():
        history = read_tensor_file(checkpoint, "checkpoint")[1]["history"]
    if history and (epochs := history["epochs"]):
        recipe = folder.settings["recipe"]
        text = f"The {recipe['objective']} objective. Epoch {history['best_epoch']} of {len(epochs)} is kept."
        accuracy = plots.validation_accuracy(epochs, history["best_epoch"])
        yield Section(
            "Training", text, {"training-loss": plots.training_loss(epochs), "validation-accuracy": accuracy}
        )


def _tabular(kind: str, result: Result) -> Iterator[Section]:
    if kind == "compare":
        yield Section(
            "Comparison",
            f"On {result['images']:,} test images.",
            table=tables.comparison_table(result["rows"]),
        )
    elif kind == "transfer":
        text = "Each column's accuracy on {images:,} images made on each row by {attack}.".format(**result)
        yield Section("Transfer", text, table=tables.transfer_table(result["accuracy"]))
    elif kind == "score":
        yield Section("Scores", table=tables.score_table(result["rows"]))
    elif kind == "correlate":
        for number, (target, proxies) in enumerate(result["targets"].items(), start=1):
            values = result["points"]["targets"][target]
            figures = {
                f"scatter-{number}-{place}": plots.scatter(
                    scores, values, f"Rank by {proxy}", target, ranks=True
                )
                for place, (proxy, scores) in enumerate(result["points"]["scores"].items(), start=1)
            }
            yield Section(
                f"Against {target}", f"On {result['n']:,} networks.", figures, tables.agreement_table(proxies)
            )
