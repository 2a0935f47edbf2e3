"""`run --baseline`: the fixed `small-resnet`, at the winner's size and for the winner's time."""

import bisect
from dataclasses import dataclass
from pathlib import Path

from robustnas.attacks.statistics import Difference, paired_difference
from robustnas.core import limits
from robustnas.core.progress import log
from robustnas.execution.resources import Resources
from robustnas.methods.auto.plan import remembered
from robustnas.methods.auto.planning import work_of
from robustnas.methods.auto.speed import training_speed
from robustnas.methods.base import Found, Task
from robustnas.options.groups import Machine, Seed
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.training.fitting import Fitter
from robustnas.training.recipes import Recipe
from robustnas.training.sizing import with_images

_NAME = "small-resnet"


@dataclass(frozen=True)
class Baseline:
    arch: str
    params: int
    model: Path
    accuracy: dict[str, float | None]
    training_seconds: float
    difference: dict[str, Difference]
    """The winner's accuracy less the baseline's, paired by image. `robust` is under every attack at once."""


@dataclass(frozen=True)
class _Length:
    images: int
    seconds: float | None


def train_baseline(task: Task, found: Found, recipe: Recipe, folder: Path) -> Baseline:
    dataset, ours = task.dataset, found.trained.evaluation
    assert ours is not None
    skeleton = _nearest_size(task, found.trained.params)
    length = remembered(folder, "baseline", _Length, lambda: _length(task, found, skeleton, recipe))
    log.info("Training the baseline, which has %s parameters", f"{cost_of(_NAME, skeleton).params:,}")
    trained = task.train(
        _NAME,
        out=folder / "baseline",
        data=dataset,
        channels=skeleton.channels,
        recipe=with_images(recipe, length.images, len(dataset.train)),
        seconds=length.seconds,
        images=ours.images,
        **task.options.values(Seed, Machine),
    )
    theirs = trained.evaluation
    assert theirs is not None
    names = [name for name, value in ours.accuracy.items() if value is not None]
    difference = {name: paired_difference(ours.survived(name), theirs.survived(name)) for name in names}
    difference["robust"] = paired_difference(ours.survived(*names), theirs.survived(*names))
    return Baseline(
        _NAME, trained.params, trained.model, trained.accuracy, trained.training_seconds, difference
    )


def _nearest_size(task: Task, params: int) -> Skeleton:
    """The width whose parameter count is closest, without going over --max-params."""
    classes, shape = len(task.dataset.classes), task.dataset.image_shape
    sizes = [Skeleton(classes, shape, channels=width) for width in range(2, limits.CHANNELS + 1)]
    above = bisect.bisect(sizes, params, lo=1, key=lambda size: cost_of(_NAME, size).params)
    counts = {size: cost_of(_NAME, size).params for size in sizes[above - 1 : above + 1]}
    allowed = [size for size, count in counts.items() if count <= (task.options.max_params or count)]
    return min(allowed or counts, key=lambda size: abs(counts[size] - params))


def _length(task: Task, found: Found, skeleton: Skeleton, recipe: Recipe) -> _Length:
    """The search's time counts too. Fixed work is matched by work, so that it stays reproducible."""
    plan, trained = found.plan, found.trained
    if plan is not None and plan.minutes is None:
        raced = sum(entrant.race_images * work_of(entrant.macs) for entrant in plan.entrants)
        work = raced + trained.images_seen * work_of(trained.macs)
        return _Length(round(work / work_of(cost_of(_NAME, skeleton).macs)), None)
    seconds = trained.training_seconds + found.search.seconds
    with Resources(task.options.device, task.options.workers).here() as device:
        speed = training_speed(Fitter.of(task.dataset, skeleton, recipe, task.options.seed), _NAME, device)
    return _Length(round(seconds * speed), seconds)
