"""Chooses a pool from --device, --workers and --ray."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from robustnas.core import limits
from robustnas.core.devices import choose_device, core_count, torch_threads
from robustnas.core.errors import check_range
from robustnas.execution.cluster import RayPool
from robustnas.execution.local import LocalPool
from robustnas.execution.pool import InlinePool, Pool, Task

_BYTES_A_WORKER = 2 * 2**30


@dataclass(frozen=True)
class Resources:
    """Where work runs. None of this is part of a run's settings, so a resume may change it."""

    device: str | None = None
    workers: int | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        check_range("The number of workers", self.workers, 1, limits.WORKERS)
        if self.ray is None:
            choose_device(self.device)

    @contextlib.contextmanager
    def here(self) -> Iterator[torch.device]:
        """For a job that runs in this process, `workers` is its number of threads."""
        with torch_threads(self.workers or torch.get_num_threads()):
            yield choose_device(self.device)

    def pool(
        self, task: Task, items: int, *, cheap: bool = False, wide: bool = False
    ) -> "contextlib.closing[Pool]":
        """For about `items` items. `cheap` ones are not worth a process; `wide` ones share out the cores."""
        pool: Pool
        if self.ray is not None:
            return contextlib.closing(RayPool(task, self.ray, self.device, self.workers))
        device = choose_device(self.device)
        all_gpus = device.type == "cuda" and device.index is None
        devices = (
            [torch.device("cuda", n) for n in range(torch.cuda.device_count())] if all_gpus else [device]
        )
        count = (
            1
            if cheap
            else min(self.workers or (_cpu_workers() if device.type == "cpu" else len(devices)), items)
        )
        threads = max(1, core_count() // max(count, 1)) if wide else 1
        if count <= 1:
            pool = InlinePool(task, device, threads)
        else:
            pool = LocalPool(task, [devices[n % len(devices)] for n in range(count)], threads)
        return contextlib.closing(pool)


def _cpu_workers() -> int:
    if not hasattr(os, "sysconf"):
        return core_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(core_count(), memory // _BYTES_A_WORKER))
