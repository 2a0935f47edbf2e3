"""A search's candidates: what their score means, the best of them, and how they were found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robustnas.core.files import jsonable
from robustnas.core.records import Outcome, average_ranks
from robustnas.reports.attack_names import attack_label, radius_text
from robustnas.reports.searches import SearchRecord, operation_use
from robustnas.reports.section import Drawing, Json, Section, counted
from robustnas.reports.style import (
    BLUE,
    GREY,
    ORANGE,
    grouped_bars,
    legend_above,
    new_axes,
    plain,
    series_colour,
)
from robustnas.reports.table import Cell, Column, Estimate, Table, counts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_POINTS, _FEWEST_FOR_OPERATIONS = 3, 10


def score_text(evaluator: Json) -> str:
    """What the score is, from the evaluator's stored settings."""
    if "proxy" in evaluator:
        meaning = f"the {evaluator['proxy'][0]} proxy of the untrained network, which is not an accuracy"
    elif evaluator["name"] == "supernet":
        attacks = [attack_label(name, radius_text(name, each)) for name, each in evaluator["attacks"]]
        meaning = (
            f"the mean accuracy over {counted(len(attacks), 'evaluation')}, on "
            f"{counted(evaluator['images'][1], 'validation image')} with the supernet's shared weights. "
            f"It ranks candidates, and is not a trained network's accuracy. Evaluated: {', '.join(attacks)}"
        )
    elif evaluator["name"] == "table":
        targets = evaluator["targets"]
        meaning = f"the table's {'mean of ' if len(targets) > 1 else ''}{', '.join(targets)}"
    elif evaluator["name"] == "train":
        meaning = "the validation accuracy, under the recipe's attack, after a short training"
    else:
        meaning = f"the value of the evaluator {evaluator['name']}"
    return f"The score is {meaning}."


def _outcome_text(search: Json) -> str:
    text = counted(search["evaluations"], "candidate")
    if search.get("bounded"):
        text += f", {search['bounded']:,} of them only bounded (shown to miss the top, and so not scored)"
    if search.get("failures"):
        text += f", {search['failures']:,} failed"
    text += f". Stopped because {search['stopped']}." if search.get("stopped") else "."
    if search.get("passes"):
        text += f" It took {search['passes']:,} image passes (one image, forward or backward)."
    if search.get("warm_start"):
        text += f" It started from the ranking of the {search['warm_start']} proxy."
    return text


def _candidate_table(candidates: Sequence[Json], title: str = "") -> Table:
    columns = [counts("Rank"), Column("Score", ".6g"), counts("Params"), Column("Architecture")]
    rows = [
        [rank, "failed" if each.get("failure") else each["score"], each["params"], each["arch"]]
        for rank, each in enumerate(candidates, start=1)
    ]
    return Table(columns, rows, title=title)


def _operation_table(kind: str, operations: Mapping[str, Json]) -> Table:
    columns = [Column("Operation"), Column("Edges, top", ".2f"), Column("Edges, all", ".2f")]
    most = max(len(use["histogram"]) for use in operations.values())
    rows: list[list[Cell]] = [
        [name, use["top_mean"], use["overall_mean"], *use["histogram"]] for name, use in operations.items()
    ]
    note = "Edges are means per cell. A numbered column counts the top networks with that many edges."
    return Table([*columns, *(counts(str(edges)) for edges in range(most))], rows, [note], f"The {kind} cell")


def _best_so_far(candidates: Sequence[Outcome]) -> tuple[list[int], list[float]]:
    """Each scored candidate's number, and the best score up to it. The last is held to the end."""
    scored = {n: each.score for n, each in enumerate(candidates, start=1) if each.score is not None}
    best = np.maximum.accumulate(list(scored.values())).tolist()
    return [*scored, len(candidates)], [*best, best[-1]]


def progress_plot(searches: Mapping[str, Sequence[Outcome]]) -> "Figure":
    """One search with all its candidates, or only the best so far of several."""
    figure, axes = new_axes("Candidates", "Score" if len(searches) == 1 else "Best score so far")
    if len(searches) > 1:
        for number, (name, candidates) in enumerate(searches.items()):
            label = f" {plain(name, 30)}"
            axes.step(*_best_so_far(candidates), where="post", color=series_colour(number), label=label)
    else:
        (candidates,) = searches.values()
        numbered = list(enumerate(candidates, start=1))
        if bounds := [(number, each.bound) for number, each in numbered if each.status == "bounded"]:
            axes.plot(*zip(*bounds, strict=True), "v", color=GREY, markersize=3, label="upper bound")
        numbers, values = np.array([(n, each.score) for n, each in numbered if each.score is not None]).T
        axes.plot(numbers, values, ".", color=BLUE, label="score")
        axes.step(*_best_so_far(candidates), where="post", color=ORANGE, label="best so far")
        if np.ptp(values) > max(100, 1000 * np.ptp(np.percentile(values, [75, 100]))):  # ZCP has a long tail
            axes.set_yscale("symlog")
    axes.locator_params(axis="x", integer=True)
    legend_above(figure)
    return figure


def _pareto_plot(scored: Sequence[Json], front: Sequence[Json]) -> "Figure":
    figure, axes = new_axes("Parameters (thousands)", "Score")
    for points, marker, colour, label in (
        (scored, ".", GREY, "candidate"),
        (front, "o", BLUE, "Pareto front"),
    ):
        sizes, scores = [each["params"] / 1000 for each in points], [each["score"] for each in points]
        axes.plot(sizes, scores, marker, color=colour, markersize=5, label=label)
    legend_above(figure)
    return figure


def _score_adds_to_size(scored: Sequence[Json]) -> bool:
    """False if the score only repeats the parameter count, or if either never varies."""
    sizes, scores = [each["params"] or 0 for each in scored], [each["score"] for each in scored]
    if len(scored) < _FEWEST_POINTS or len(set(sizes)) == 1 or len(set(scores)) == 1:
        return False
    return not np.array_equal(average_ranks(sizes), average_ranks(scores))


def _operation_bars(kind: str, uses: Mapping[str, Json], top: int) -> "Figure":
    series = {
        label: {name: Estimate(use[key]) for name, use in uses.items()}
        for label, key in ((f"top {top}", "top_mean"), ("all", "overall_mean"))
    }
    figure, _ = grouped_bars(f"Edges in the {plain(kind)} cell, on average", series)
    legend_above(figure)
    return figure


def _operation_figures(cells: Mapping[str, Mapping[str, Json]], top: int) -> dict[str, Drawing]:
    return {f"operations-{kind}": partial(_operation_bars, kind, uses, top) for kind, uses in cells.items()}


def analysis_sections(result: Json) -> list[Section]:
    tables = [_operation_table(kind, uses) for kind, uses in result["cells"].items()]
    text = f"The top {result['top']:,} of {result['candidates']:,} candidates, compared with all of them."
    return [Section("Operations", [text], tables, _operation_figures(result["cells"], result["top"]))]


def refinement_sections(run: Json) -> list[Section]:
    if not (rounds := run.get("refinement")):
        return []
    tables = [_candidate_table(ranking, f"Round {n}") for n, ranking in enumerate(rounds, start=1)]
    caption = "The score is robust validation accuracy after a short training. The better half continues."
    return [Section("Refinement", captions=[caption], details=tables)]


def search_sections(
    search: Json, record: SearchRecord | None, settings: Json | None, *, is_stage: bool = False
) -> list[Section]:
    """`search` is the result, which is empty until it ends. The next two come from its folder.

    If it `is_stage` of a run, its ranking is only a detail.
    """
    text, captions, figures = [], [], dict[str, Drawing]()
    if settings:
        text.append(f"The {settings['strategy'][0]} strategy, in the {settings['space'][0]} space.")
    if search:
        text.append(_outcome_text(search))
    if evaluator := search.get("evaluator") or (settings or {}).get("evaluator"):
        text = [" ".join(text), score_text(evaluator)]
    top = search.get("top") or (jsonable(record.exact_ranking[:10]) if record else [])
    if not top:
        return []
    everyone = [asdict(each) for each in record.candidates] if record else [*top, *search.get("pareto", ())]
    scored = [each for each in everyone if each["score"] is not None]
    if record and len(scored) >= _FEWEST_POINTS and len({each["score"] for each in scored}) > 1:
        figures["search-progress"] = partial(progress_plot, {"": record.candidates})
    if "pareto" in search and _score_adds_to_size(scored):
        figures["pareto-front"] = partial(_pareto_plot, scored, search["pareto"])
        captions.append(
            "A candidate is on the Pareto front if no other beats it on score and size together, "
            "and on clean accuracy where that was measured."
        )
    tables, details = ([], [_candidate_table(top)]) if is_stage else ([_candidate_table(top)], [])
    sections = [Section("Search", text, tables, figures, captions, details)]
    if record and len(record.candidates) >= _FEWEST_FOR_OPERATIONS and record.exact_ranking:
        best = [each.arch for each in record.exact_ranking[: record.default_top]]
        if uses := operation_use(best, [each.arch for each in record.candidates]):
            sections.append(Section("Operations", figures=_operation_figures(jsonable(uses), len(best))))
    return sections
