"""Proxy scores, for one model or for a list of architectures."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from robustnas.core.errors import RobustnessWarning, UsageError
from robustnas.core.failures import incomplete_warnings
from robustnas.core.isolation import check_batch, check_logits, placement
from robustnas.core.registry import Spec
from robustnas.core.results import Result
from robustnas.data.loading import load_data
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.models.architectures import resolve_arch, resolve_archs, skeleton_for
from robustnas.options.base import job
from robustnas.options.score import ScoreOptions
from robustnas.proxies.base import PROXIES, PopulationProxy, Subject
from robustnas.proxies.scoring import guarded
from robustnas.runs.folder import open_run
from robustnas.searching.scores import ScoreRow as ScoreRow
from robustnas.searching.scores import score_rows as score_rows
from robustnas.searching.scores import scoring_settings as scoring_settings
from robustnas.searching.scores import unmeasured_rows
from robustnas.tables.loading import read_arch_list


@dataclass(frozen=True)
class ScoreResult(Result):
    rows: list[ScoreRow]
    failures: int
    unmeasured: int = 0
    """Architectures that the machine failed to score. A repeat of the command tries them again."""
    warnings: list[str] = field(default_factory=list)


def score(
    model: nn.Module, images: Tensor, labels: Tensor, proxy: Spec = "default", *, seed: int = 0
) -> float:
    """One proxy's score of any model, which is left as it was found. Higher is better.

    Args:
        model: Takes float images in [0, 1], shaped N×C×H×W, and returns logits.
        images: Most proxies use up to 64. `zcp` needs 58: 50 for G, then 8 for K.
        labels: The class index of each image.
        proxy: A name with optional `:key=value` settings, a `Proxy`, or `function(model, images, labels)`.
        seed: Seeds whatever the proxy draws at random.

    Raises:
        MeasurementError: The score cannot be measured, or is not finite.

    Example:
        >>> images, labels = robustnas.load_data("fashion-mini").train.tensors()
        >>> model = robustnas.build("darts_v2", image_shape=(1, 28, 28), cells=5, channels=8)
        >>> robustnas.score(model, images, labels, proxy="zcp")
    """
    chosen = PROXIES.create(proxy)
    check_batch(images, labels)
    if isinstance(chosen, PopulationProxy):
        name = PROXIES.spec(proxy)
        message = f"{name} ranks networks against each other, so one alone scores 0. Use score_archs."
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


create_proxies = PROXIES.several


@job(ScoreOptions)
def score_archs(options: ScoreOptions) -> ScoreResult:
    """The `score` command: each architecture's size and proxy scores, in the order given, then `file`'s."""
    texts = resolve_archs(options.archs) + (
        read_arch_list(Path(options.file), resolve_arch) if options.file else []
    )
    if not texts:
        raise UsageError("Give at least one architecture, or a file of them with --archs.")
    proxies = PROXIES.several(options.proxy)
    resources, dataset = (
        Resources(options.device, options.workers, options.ray),
        load_data(options.data, image_size=options.image_size),
    )
    skeleton = skeleton_for(None, dataset, options.cells, options.channels)
    settings = options.identity(scoring_settings(proxies, dataset, skeleton, options.seed) | {"archs": texts})
    with open_run(options.out, "score", settings, growing=["proxies"]) as folder:
        rows = score_rows(
            texts, ArchScorer(proxies, dataset.train, skeleton, options.seed), skeleton, folder, resources
        )
        failures, unmeasured = sum(len(row.failures) for row in rows), unmeasured_rows(rows)
        result = ScoreResult(rows, failures, unmeasured, incomplete_warnings(unmeasured))
        folder.save_result(result)
    return result
