"""How well proxies rank a benchmark's known results."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robustnas.core.errors import UsageError
from robustnas.core.seeds import digest
from robustnas.core.settings import split_names
from robustnas.data.loading import load_data
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.jobs.report import report
from robustnas.jobs.score import ScoreRow, create_proxies, score_rows, scoring_settings
from robustnas.models.architectures import skeleton_for
from robustnas.options.base import job
from robustnas.options.correlate import CorrelateOptions
from robustnas.runs.folder import REPORT, open_run
from robustnas.tables.agreement import Agreement, Values, agreement, nearly_constant
from robustnas.tables.loading import load_table


@dataclass(frozen=True)
class CorrelationResult:
    n: int
    target: str
    proxies: dict[str, Agreement]
    """Against the first target. The parameter count is always there, as a baseline."""
    targets: dict[str, dict[str, Agreement]]
    warnings: list[str]
    points: dict[str, dict[str, list[float | None]]]
    """The `targets` and `scores` of each row, for plots."""
    report: Path | None
    """The page with the scatter plots, if there is an output folder."""


@job(CorrelateOptions)
def correlate(options: CorrelateOptions) -> CorrelationResult:
    """Score the table's networks, or a seeded `sample` of them, and compare with each target column.

    `sweep`, such as "t=5e4,5e6", repeats each proxy at each value of one setting.
    """
    proxies = create_proxies([*_swept(split_names(options.proxy, "proxy"), options.sweep), "params"])
    resources, known = Resources(options.device, options.workers, options.ray), load_table(options.table)
    columns = {name: known.column(name) for name in split_names(options.target, "target column")}
    complete = np.flatnonzero(~np.isnan(list(columns.values())).any(axis=0))
    if len(complete) < 2:
        raise UsageError(f"{options.table} needs two or more rows with a value in every target column.")
    # Ordering by a hash makes the sample, the ties and the intervals independent of the file's row order.
    order = sorted(
        complete, key=lambda r: (digest(options.seed, known.archs[r]), [c[r] for c in columns.values()])
    )
    chosen = order[: options.sample]
    archs = [known.archs[row] for row in chosen]
    targets = {name: column[chosen] for name, column in columns.items()}
    dataset = load_data(options.data, image_size=options.image_size)
    skeleton = skeleton_for(None, dataset, options.cells, options.channels)
    settings = scoring_settings(proxies, dataset, skeleton, options.seed) | {
        "archs": digest(archs),
        "targets": list(targets),
    }
    with open_run(options.out, "correlate", options.identity(settings)) as folder:
        rows = score_rows(
            archs, ArchScorer(proxies, dataset.train, skeleton, options.seed), skeleton, folder, resources
        )
        results = {}
        for name, values in targets.items():
            clean = known.clean_column(name)
            control = known.column(clean)[chosen] if clean else None
            results[name] = {
                proxy_name: _agreement(rows, proxy_name, values, control) for proxy_name in proxies
            }
        warnings = [
            f"The target {name!r} is nearly constant, so its correlations say little."
            for name, values in targets.items()
            if nearly_constant(values)
        ]
        if incomplete := len(known.archs) - len(complete):
            warnings.append(f"{incomplete} rows lack a target value, and are left out.")
        points = {
            "targets": {name: values.tolist() for name, values in targets.items()},
            "scores": {name: [row.scores[name] for row in rows] for name in proxies},
        }
        first = next(iter(results))
        result = CorrelationResult(
            len(rows),
            first,
            results[first],
            results,
            warnings,
            points,
            Path(options.out) / REPORT if options.out else None,
        )
        folder.save_result(result)
        if options.out:
            report(options.out)
    return result


def _swept(names: list[str], sweep: str | None) -> list[str]:
    if sweep is None:
        return names
    key, equals, values = sweep.partition("=")
    if not equals:
        raise UsageError(f"Write the sweep as SETTING=A,B,C, such as t=5e4,5e6, not {sweep!r}.")
    return [f"{name}:{key}={value}" for name in names for value in split_names(values, "value to sweep")]


def _agreement(rows: list[ScoreRow], proxy: str, target: Values, clean: Values | None) -> Agreement:
    scores = np.array(
        [-np.inf if row.scores[proxy] is None else row.scores[proxy] for row in rows], dtype=float
    )
    seconds = float(np.mean([row.seconds.get(proxy, 0.0) for row in rows]))
    return agreement(scores, target, np.array([row.params for row in rows], dtype=float), clean, seconds)
