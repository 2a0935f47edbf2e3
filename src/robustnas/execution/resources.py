"""Chooses a pool from --device, --workers and --ray."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from robustnas.core import limits
from robustnas.core.containers import core_count, memory_bytes
from robustnas.core.devices import choose_device, torch_threads, working_gpus
from robustnas.core.errors import check_range
from robustnas.core.notices import warn
from robustnas.execution.cluster import RayPool
from robustnas.execution.local import LocalPool
from robustnas.execution.pool import InlinePool, Pool, Task
from robustnas.networks.device_check import device_warnings

_BYTES_A_WORKER = 2 * 2**30


@dataclass(frozen=True)
class Resources:
    """Where work runs. None of this is part of a run's settings, so a resume may change it."""

    device: str | None = None
    workers: int | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        check_range("The number of workers", self.workers, 1, limits.WORKERS)
        faults = () if self.ray else device_warnings(choose_device(self.device))
        if faults and self.device in (None, "auto"):
            warn(*faults, "The CPU is used instead. To use that device all the same, name it with --device.")
            object.__setattr__(self, "device", "cpu")

    @contextlib.contextmanager
    def here(self) -> Iterator[torch.device]:
        """For a job that runs in this process, `workers` is its number of threads."""
        with torch_threads(self.workers or min(torch.get_num_threads(), core_count())):
            device = choose_device(self.device)
            warn(*device_warnings(device))
            yield device

    def pool(
        self, task: Task, items: int, *, cheap: bool = False, wide: bool = False
    ) -> "contextlib.closing[Pool]":
        """For about `items` items. `cheap` ones are not worth a process.

        `wide` ones share out the cores as threads, and `workers` is then the number of cores.
        """
        if self.ray is not None:
            return contextlib.closing(RayPool(task, self.ray, self.device, self.workers))
        devices = [choose_device(self.device)]
        most = 1 if cheap else max(1, min(items, self.workers or items))
        if devices[0].type == "cuda" and self.device in (None, "auto", "cuda") and most > 1:
            devices = working_gpus()
        count = min(most, self.workers or (_cpu_workers() if devices[0].type == "cpu" else len(devices)))
        for device in devices[:count]:
            warn(*device_warnings(device))
        threads = max(1, (self.workers or core_count()) // count) if wide else 1
        if count == 1:
            return contextlib.closing(InlinePool(task, devices[0], threads))
        return contextlib.closing(LocalPool(task, [devices[n % len(devices)] for n in range(count)], threads))


def _cpu_workers() -> int:
    memory = memory_bytes()
    return core_count() if memory is None else max(1, min(core_count(), memory // _BYTES_A_WORKER))
