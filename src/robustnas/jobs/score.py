"""Proxy scores, for one model or for a list of architectures."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor, nn

from robustnas.core.errors import RobustnessWarning, UsageError
from robustnas.core.isolation import check_batch, check_logits, placement
from robustnas.core.progress import progress
from robustnas.core.records import log_rank_sums
from robustnas.core.settings import split_names
from robustnas.data.dataset import Dataset
from robustnas.data.loading import load_data
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.pool import Lost
from robustnas.execution.resources import Resources
from robustnas.models.architectures import resolve_arch, resolve_archs, skeleton_for
from robustnas.options.base import job
from robustnas.options.score import ScoreOptions
from robustnas.proxies.base import PROXIES, PopulationProxy, Proxy, Subject
from robustnas.proxies.scoring import Scores, guarded
from robustnas.runs.folder import RunFolder, open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.tables.loading import read_arch_list


@dataclass(frozen=True)
class ScoreRow:
    arch: str
    params: int
    macs: int
    scores: dict[str, float | None]
    """None where the proxy failed; `failures` says why."""
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoreResult:
    rows: list[ScoreRow]
    failures: int


def score(
    model: nn.Module, images: Tensor, labels: Tensor, proxy: str = "default", *, seed: int = 0
) -> float:
    """One proxy's score of any model. A score that cannot be measured raises MeasurementError."""
    chosen = PROXIES.create(proxy)
    check_batch(images, labels)
    if isinstance(chosen, PopulationProxy):
        message = f"{proxy} ranks networks against each other, so one alone scores 0. Use score_archs."
        warnings.warn(message, RobustnessWarning, stacklevel=2)
    device, dtype = placement(model, images)
    used = slice(chosen.images_needed())
    subject = Subject(model, images[used].detach().to(device, dtype), labels[used].to(device).long(), seed)
    subject.needs = chosen.needs
    guarded(subject, _check_output)
    return float(guarded(subject, chosen.measure))


def _check_output(subject: Subject) -> float:
    highest = subject.labels.max().expand(min(2, len(subject.labels)))
    return check_logits(subject.model(subject.images[:2]), highest).shape[1]


def create_proxies(names: str | Sequence[str]) -> dict[str, Proxy]:
    return {name: PROXIES.create(name) for name in split_names(names, "proxy")}


def scoring_settings(
    proxies: dict[str, Proxy], dataset: Dataset, skeleton: Skeleton, seed: int
) -> dict[str, object]:
    return {"proxies": list(proxies.items()), "data": dataset.identity(), "skeleton": skeleton, "seed": seed}


def score_rows(
    archs: Sequence[str], scorer: ArchScorer, skeleton: Skeleton, folder: RunFolder, resources: Resources
) -> list[ScoreRow]:
    """Score whichever of `archs` the folder's journal lacks, and return a row for each."""
    journal = Journal(folder.path)
    known = {record.pop("arch"): Scores(**record) for record in journal.records()}
    distinct = list(dict.fromkeys(archs))
    missing = [arch for arch in distinct if arch not in known]
    with (
        resources.pool(scorer, len(missing), cheap=scorer.cheap) as pool,
        progress("Scoring", len(distinct), len(distinct) - len(missing)) as advance,
    ):
        for place, scores in pool.map(missing):
            if isinstance(scores, Lost):
                scores = Scores(failures=dict.fromkeys(scorer.proxies, scores.cause))
            journal.append({"arch": missing[place], **asdict(scores)})
            known[missing[place]] = scores
            advance(1)
    for name in scorer.proxies:
        ranked = [known[arch] for arch in distinct if name in known[arch].terms]
        for scores, value in zip(
            ranked, log_rank_sums([scores.terms[name] for scores in ranked]), strict=True
        ):
            scores.values[name] = value
    return [
        ScoreRow(
            arch,
            *cost_of(arch, skeleton)[:2],
            {name: known[arch].values.get(name) for name in scorer.proxies},
            known[arch].failures,
            known[arch].seconds,
        )
        for arch in archs
    ]


@job(ScoreOptions)
def score_archs(options: ScoreOptions) -> ScoreResult:
    """The `score` command: each architecture's size and proxy scores, in the order given, then `file`'s."""
    texts = resolve_archs(options.archs) + (
        read_arch_list(Path(options.file), resolve_arch) if options.file else []
    )
    if not texts:
        raise UsageError("Give at least one architecture, or a file of them with --archs.")
    proxies = create_proxies(options.proxy)
    resources, dataset = (
        Resources(options.device, options.workers, options.ray),
        load_data(options.data, image_size=options.image_size),
    )
    skeleton = skeleton_for(None, dataset, options.cells, options.channels)
    with open_run(
        options.out,
        "score",
        options.identity(scoring_settings(proxies, dataset, skeleton, options.seed) | {"archs": texts}),
    ) as folder:
        rows = score_rows(
            texts, ArchScorer(proxies, dataset.train, skeleton, options.seed), skeleton, folder, resources
        )
        result = ScoreResult(rows, sum(len(row.failures) for row in rows))
        folder.save_result(result)
    return result
