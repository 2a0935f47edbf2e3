"""Proxy scores, for one model or for a list of architectures."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from robustnas.core.errors import RobustnessWarning, UsageError, some
from robustnas.core.failures import incomplete_warnings
from robustnas.core.isolation import check_batch, placement
from robustnas.core.registry import Spec
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.data.loading import load_data
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.models.architectures import resolve_arch, skeleton_for
from robustnas.models.starting import Anything, takes_size
from robustnas.models.trainable import Trainable, trainable
from robustnas.networks.device_check import device_warning
from robustnas.options.base import job
from robustnas.options.score import ScoreOptions
from robustnas.proxies.base import PROXIES, PopulationProxy, Proxy
from robustnas.proxies.default import Default, default_warnings
from robustnas.proxies.outside import subject_for
from robustnas.proxies.scoring import guarded
from robustnas.runs.folder import open_run
from robustnas.searching.limits import size_warnings
from robustnas.searching.scores import ScoreRow as ScoreRow
from robustnas.searching.scores import score_rows as score_rows
from robustnas.searching.scores import scoring_settings as scoring_settings
from robustnas.searching.scores import unmeasured_rows
from robustnas.spaces.base import Skeleton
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
    if fault := device_warning(device):
        warnings.warn(fault, RobustnessWarning, stacklevel=2)
    subject = subject_for(
        model, images[used].detach().to(device, dtype), labels[used].to(device).long(), seed
    )
    subject.needs = chosen.needs
    return float(guarded(subject, chosen.measure))


@job(ScoreOptions)
def score_archs(options: ScoreOptions) -> ScoreResult:
    """Score several untrained networks on the same training images. This is the `score` command.

    An item of `archs` may also be `file.py:factory` or a module, which is left as it was. A repeat with the
    same `out` may name more proxies, and computes only those.

    Returns:
        A row for each of `archs` and then of `file`, in order, with its size and its scores.

    Example:
        >>> result = robustnas.score_archs(["darts_v2", "advrush"], "zcp,naswot", cells=5, channels=8)
        >>> result.rows[0].scores["zcp"]
    """
    if isinstance(options.archs, str | Path | nn.Module):
        raise UsageError("Give the architectures as a list, even if there is only one.")
    listed = read_arch_list(Path(options.file), resolve_arch) if options.file else []
    if not (options.archs or listed):
        raise UsageError("Give at least one architecture, or a file of them with --archs.")
    proxies, resources = (
        PROXIES.several(options.proxy),
        Resources(options.device, options.workers, options.ray),
    )
    dataset = load_data(options.data, image_size=options.image_size, splits=["train"], out=options.out)
    skeleton = skeleton_for(None, dataset, options.cells, options.channels)
    names, outside = _named(options.archs or (), dataset)
    names += listed
    cautions = dataset.warnings + _cautions(options, names, outside, proxies, skeleton)
    settings = scoring_settings(proxies, dataset, skeleton, options.seed) | {"archs": names}
    if outside:
        settings["models"] = [model.identity() for model in outside.values()]
    with open_run(options.out, "score", options.identity(settings), growing=["proxies"]) as folder:
        scorer = ArchScorer(proxies, dataset.train, skeleton, options.seed, outside)
        rows = score_rows(names, scorer, skeleton, folder, resources)
        failures, unmeasured = sum(len(row.failures) for row in rows), unmeasured_rows(rows)
        result = ScoreResult(rows, failures, unmeasured, cautions + incomplete_warnings(unmeasured))
        folder.save_result(result)
    return result


def _named(archs: Sequence[Anything], dataset: Dataset) -> tuple[list[str], dict[str, Trainable]]:
    """Each item's text, and the outside models by theirs. Two modules of one class are numbered."""
    names: list[str] = []
    outside: dict[str, Trainable] = {}
    for number, arch in enumerate(archs, start=1):
        if takes_size(arch) and not isinstance(arch, nn.Module):
            names.append(resolve_arch(arch))
            continue
        model = trainable(arch, dataset)
        is_distinct = model.outside and model.name not in outside
        names.append(model.name if is_distinct else f"{model.name}#{number}")
        outside[names[-1]] = model
    return names, outside


def _cautions(
    options: ScoreOptions,
    names: list[str],
    outside: dict[str, Trainable],
    proxies: dict[str, Proxy],
    skeleton: Skeleton,
) -> list[str]:
    archs = [name for name in names if name not in outside]
    cautions = size_warnings(archs, options.cells, options.channels, skeleton, options.out)
    cautions += default_warnings(proxies.values(), archs, skeleton)
    if not outside:
        return cautions
    if options.cells is not None or options.channels is not None:
        if not archs:
            raise UsageError(f"{some(outside)} has a size of its own. Leave out --cells and --channels.")
        cautions.append(f"--cells and --channels do not change {some(outside)}.")
    if len(names) > 1 and any(isinstance(proxy, Default) for proxy in proxies.values()):
        cautions.append(
            "`default` picks a formula by each model's wiring, so its values may not be comparable. "
            "Give path-capacity or log-params as --proxy."
        )
    return cautions + [warning for model in outside.values() for warning in model.warnings]
