"""How fast this machine trains and attacks a network."""

import statistics
import time
import timeit
from collections.abc import Callable

import torch

from robustnas.attacks.base import Target
from robustnas.core.isolation import seeded
from robustnas.networks.frozen import frozen
from robustnas.spaces.base import Skeleton
from robustnas.training.augmentation import augmented
from robustnas.training.fitting import Trainer
from robustnas.training.learner import Learner
from robustnas.training.ranks import Ranks
from robustnas.training.resolution import at_working_resolution
from robustnas.training.sizing import resolve_auto

_SECONDS = 0.2
_ATTACKED_BATCH = 64
_OUTSIDE_LOOPS = 4_500


def _seconds_per_call(work: Callable[[], torch.Tensor]) -> float:
    """The median after a first call, which compiles and allocates. Copying a result waits for the device."""
    work().cpu()
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        started = time.perf_counter()
        work().cpu()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def training_speed(trainer: Trainer, arch: str, skeleton: Skeleton, device: torch.device) -> float:
    """Images per second."""
    sample = trainer.data.train.subset(slice(trainer.recipe.batch_size))
    recipe = resolve_auto(trainer.recipe, 1)
    network, shrink = at_working_resolution(trainer.network(arch, skeleton), recipe)
    images, labels = shrink(sample).tensors(device)
    with seeded(0, device), torch.enable_grad():
        learner = Learner(network, recipe, Ranks(device), images)
        return len(images) / _seconds_per_call(
            lambda: learner.step(augmented(images, recipe, trainer.data.flips), labels, 0.5, 0)
        )


def attack_speed(trainer: Trainer, arch: str, skeleton: Skeleton, device: torch.device) -> float:
    """Input gradients per second, in float32 and at the images' own size."""
    images, labels = trainer.data.train.subset(slice(_ATTACKED_BATCH)).tensors(device)
    with frozen(trainer.network(arch, skeleton).to(device), images) as model:
        return len(images) / _seconds_per_call(lambda: Target(model, images, labels).clean_gradient())


def outside_seconds() -> float:
    """For starting Python, saving models and drawing the report. These follow the interpreter's speed."""
    return _OUTSIDE_LOOPS * min(timeit.repeat("sorted(map(str, range(20_000)))", number=1, repeat=5))
