"""How well proxies rank a benchmark's known results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from robustnas.core.errors import UsageError
from robustnas.core.failures import incomplete_warnings
from robustnas.core.registry import Spec
from robustnas.core.results import Result
from robustnas.core.seeds import digest
from robustnas.core.settings import parse_pairs, split_names
from robustnas.data.loading import load_data
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.jobs.report import report
from robustnas.models.architectures import skeleton_for
from robustnas.options.base import job
from robustnas.options.correlate import CorrelateOptions
from robustnas.proxies.base import PROXIES, Proxy
from robustnas.proxies.default import default_warnings
from robustnas.runs.folder import JOURNAL, MANIFEST, REPORT, open_run
from robustnas.searching.scores import ScoreRow, score_rows, scoring_settings, unmeasured_rows
from robustnas.spaces.catalogue import check_sizes
from robustnas.tables.agreement import Agreement, Values, agreement, nearly_constant
from robustnas.tables.loading import load_table


@dataclass(frozen=True)
class CorrelationResult(Result):
    n: int
    target: str
    proxies: dict[str, Agreement]
    """Against the first target. The parameter count is always there, as a baseline."""
    targets: dict[str, dict[str, Agreement]]
    warnings: list[str]
    points: dict[str, dict[str, list[float | None]]] = field(repr=False)
    """The `targets` and the first seed's `scores` of each row, for plots."""
    report: Path | None
    """The page with the scatter plots, if there is an output folder."""
    seeds: list[int] = field(default_factory=list)
    unmeasured: int = 0
    """Networks that the machine failed to score. A repeat of the command tries them again."""


@job(CorrelateOptions)
def correlate(options: CorrelateOptions) -> CorrelationResult:
    """Score the table's networks, or a seeded `sample` of them, and compare with each target column.

    Returns:
        For each target and proxy, Kendall's τ and the other statistics, with intervals.

    Example:
        >>> result = robustnas.correlate("results.csv", "pgd", "zcp,naswot", sample=200, seeds=3)
        >>> result.proxies["zcp"].kendall_by_seed
    """
    proxies = _swept(options.proxy, options.sweep) | PROXIES.several("params")
    resources, table = Resources(options.device, options.workers, options.ray), load_table(options.table)
    columns = {name: table.column(name) for name in split_names(options.target, "target column")}
    complete = _complete_rows(table.archs, columns, options.seed)
    if len(complete) < 2:
        raise UsageError(f"{options.table} needs two or more rows with a value in every target column.")
    chosen = complete[: options.sample]
    archs, targets = (
        [table.archs[row] for row in chosen],
        {n: values[chosen] for n, values in columns.items()},
    )
    is_resumed = options.out is not None and (Path(options.out) / MANIFEST).exists()
    warnings = [] if is_resumed else check_sizes(archs, options.cells, options.channels)
    warnings += [
        f"The target {name!r} is nearly constant, so its correlations say little."
        for name, values in targets.items()
        if nearly_constant(values)
    ]
    if incomplete := len(table.archs) - len(complete):
        warnings.append(f"{incomplete} rows lack a target value, and are left out.")

    dataset = load_data(options.data, image_size=options.image_size, out=options.out, splits=["train"])
    skeleton = skeleton_for(None, dataset, options.cells, options.channels)
    warnings += default_warnings(proxies.values(), archs, skeleton)
    settings = scoring_settings(proxies, dataset, skeleton, options.seed)
    settings = options.identity(settings | {"archs": digest(archs), "targets": list(targets)})
    seeds = list(range(options.seed, options.seed + options.seeds))
    with open_run(options.out, "correlate", settings, growing=["proxies"]) as folder:
        by_seed = []
        for seed in seeds:
            journal = JOURNAL if seed == options.seed else f"seed-{seed}.jsonl"
            scorer = ArchScorer(proxies, dataset.train, skeleton, seed)
            by_seed.append(score_rows(archs, scorer, skeleton, folder, resources, journal))
        results = {}
        for name, values in targets.items():
            clean = table.clean_column(name)
            control = table.column(clean)[chosen] if clean else None
            results[name] = {proxy: _agreement(by_seed, proxy, values, control) for proxy in proxies}
        first, unmeasured = next(iter(results)), unmeasured_rows(row for rows in by_seed for row in rows)
        result = CorrelationResult(
            n=len(archs),
            target=first,
            proxies=results[first],
            targets=results,
            warnings=[*warnings, *incomplete_warnings(unmeasured), *dataset.warnings],
            points={
                "targets": {name: values.tolist() for name, values in targets.items()},
                "scores": {proxy: [row.scores[proxy] for row in by_seed[0]] for proxy in proxies},
            },
            report=Path(options.out) / REPORT if options.out else None,
            seeds=seeds,
            unmeasured=unmeasured,
        )
        folder.save_result(result)
        if options.out:
            report(options.out)
    return result


def _swept(specs: Spec | Sequence[Spec], sweep: str | None) -> dict[str, Proxy]:
    """The proxies by their texts, each repeated at every value of the swept setting."""
    proxies = PROXIES.several(specs)
    if sweep is None:
        return proxies
    key, equals, values = sweep.partition("=")
    if not equals:
        raise UsageError(f"Write the sweep as SETTING=A,B,C, such as t=5e4,5e6, not {sweep!r}.")
    return {
        f"{name}:{key}={value}": proxy.changed(parse_pairs([f"{key}={value}"], sweep), f"the proxy {name!r}")
        for name, proxy in proxies.items()
        for value in split_names(values, "value to sweep")
    }


def _complete_rows(archs: Sequence[str], columns: Mapping[str, Values], seed: int) -> list[int]:
    """In the order of a hash, which makes the sample, ties and intervals independent of the file's order."""
    complete = np.flatnonzero(~np.isnan(list(columns.values())).any(axis=0)).tolist()
    return sorted(complete, key=lambda row: (digest(seed, archs[row]), [c[row] for c in columns.values()]))


def _agreement(by_seed: list[list[ScoreRow]], proxy: str, target: Values, clean: Values | None) -> Agreement:
    scores = np.array([[row.scores[proxy] for row in rows] for rows in by_seed], dtype=float)
    scores[np.isnan(scores)] = -np.inf
    seconds = float(np.mean([row.seconds.get(proxy, 0.0) for rows in by_seed for row in rows]))
    return agreement(
        scores, target, np.array([row.params for row in by_seed[0]], dtype=float), clean, seconds
    )
