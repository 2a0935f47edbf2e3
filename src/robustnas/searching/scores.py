"""Proxy scores for a list of architectures, kept in a run folder."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from robustnas.core.failures import blames_machine
from robustnas.core.progress import progress
from robustnas.core.records import log_rank_sums
from robustnas.data.dataset import Dataset
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.models.trainable import Trainable
from robustnas.proxies.base import Proxy
from robustnas.proxies.scoring import Scores
from robustnas.runs.folder import JOURNAL, RunFolder
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, check_types
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import Cost, cost_of

_Item = tuple[str, tuple[str, ...]]
"""An architecture, and the names of the proxies to run on it."""


@dataclass(frozen=True)
class ScoreRow:
    arch: str
    params: int
    macs: int
    scores: dict[str, float | None]
    """None where the proxy failed; `failures` says why."""
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


class _KnownScores(JournalledMap[_Item, Scores]):
    """By architecture. A proxy that is added later gets records of its own."""

    def key(self, item: _Item) -> Hashable:
        return item[0]

    def write(self, item: _Item, value: Scores) -> dict[str, Any]:
        return {"arch": item[0], **vars(value)}

    def read(self, record: dict[str, Any]) -> tuple[Hashable, Scores]:
        return record.pop("arch"), Scores(**check_types(Scores, record))

    def failures(self, value: Scores) -> Iterable[str | None]:
        return value.failures.values()

    def failed(self, item: _Item, cause: str) -> Scores:
        return Scores(failures=dict.fromkeys(item[1], cause))

    def remaining(self, item: _Item, known: Scores) -> _Item | None:
        settled = {*known.values, *known.terms}
        settled.update(name for name, cause in known.failures.items() if not blames_machine(cause))
        names = tuple(name for name in item[1] if name not in settled)
        return (item[0], names) if names else None

    def merge(self, earlier: Scores, later: Scores) -> Scores:
        mended = {*later.values, *later.terms}
        failures = {name: cause for name, cause in earlier.failures.items() if name not in mended}
        return Scores(
            earlier.values | later.values,
            earlier.terms | later.terms,
            failures | later.failures,
            earlier.seconds | later.seconds,
        )


def scoring_settings(
    proxies: Mapping[str, Proxy], dataset: Dataset, skeleton: Skeleton, seed: int
) -> dict[str, object]:
    return {"proxies": list(proxies.items()), "data": dataset.identity(), "skeleton": skeleton, "seed": seed}


def score_rows(
    archs: Sequence[str],
    scorer: ArchScorer,
    skeleton: Skeleton,
    folder: RunFolder,
    resources: Resources,
    journal: str = JOURNAL,
) -> list[ScoreRow]:
    """Compute the scores that the folder's `journal` lacks, and return a row for each of `archs`."""
    known, names = _KnownScores(Journal(folder.path, journal)), tuple(scorer.proxies)
    distinct = list(dict.fromkeys(archs))
    items = [(arch, names) for arch in distinct]
    missing = known.missing(items)
    cheap = not scorer.outside and all(scorer.proxies[name].cheap for _, wanted in missing for name in wanted)
    with (
        resources.pool(scorer.score_some, len(missing), cheap=cheap) as pool,
        progress("Scoring", len(items), known.done(items)) as advance,
    ):
        scores = dict(zip(distinct, known.map(items, pool.map, advance), strict=True))
    for name in names:
        ranked = [each for each in scores.values() if name in each.terms]
        for each, value in zip(ranked, log_rank_sums([each.terms[name] for each in ranked]), strict=True):
            each.values[name] = value
    sizes = [scorer.outside.get(arch) or cost_of(arch, skeleton) for arch in archs]
    return [_row(arch, size, scores[arch], names) for arch, size in zip(archs, sizes, strict=True)]


def _row(arch: str, size: Cost | Trainable, scores: Scores, names: Sequence[str]) -> ScoreRow:
    return ScoreRow(
        arch,
        size.params,
        size.macs,
        {name: scores.values.get(name) for name in names},
        {name: scores.failures[name] for name in names if name in scores.failures},
        {name: scores.seconds[name] for name in names if name in scores.seconds},
    )


def unmeasured_rows(rows: Iterable[ScoreRow]) -> int:
    """How many architectures lack a score because the machine failed."""
    return len({row.arch for row in rows if any(map(blames_machine, row.failures.values()))})
