"""Which operations a search's best networks use: the ZCP paper's Figure 1."""

from dataclasses import dataclass
from pathlib import Path

from robustnas.core.errors import UsageError
from robustnas.core.notices import warn
from robustnas.core.results import Result
from robustnas.reports.searches import OperationUse, operation_use, read_search
from robustnas.runs.folder import RunFolder


@dataclass(frozen=True)
class Analysis(Result):
    top: int
    candidates: int
    cells: dict[str, dict[str, OperationUse]]
    """By kind of cell, then by operation."""


def analyse_search(path: Path, top: int | None) -> Analysis:
    run = RunFolder.read(path)
    search = run if run.kind == "search" else run.stage("search")
    record = read_search(search) if search else None
    if record is None or not record.exact_ranking:
        raise UsageError(f"{path} holds no search with a scored candidate. Give the --out folder of one.")
    wanted = top or record.default_top
    best = record.exact_ranking[:wanted]
    cells = operation_use([outcome.arch for outcome in best], [outcome.arch for outcome in record.candidates])
    if not cells:
        raise UsageError("These architectures have no cells to analyse.")
    pruned = len(best) < min(wanted, len(record.candidates)) and any(
        o.status == "bounded" for o in record.candidates
    )
    if pruned:
        warn(f"Only the best {len(best)} were ranked exactly. Search with --top {wanted} to rank more.")
    return Analysis(len(best), len(record.candidates), cells)
