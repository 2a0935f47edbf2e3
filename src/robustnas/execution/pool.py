"""What every pool provides, and the pool that works in this process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from threadpoolctl import threadpool_limits

from robustnas.core.devices import torch_threads
from robustnas.core.failures import Lost as Lost

Task = Callable[[Any, torch.device], Any]
"""Measures one item on a device. It is sent to each worker once, with any images and weights it holds."""

ATTEMPTS = 3


class Pool(Protocol):
    @property
    def size(self) -> int:
        """How many items can run at once."""

    def map(self, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's index and result, as they finish. An exception in the task is raised here."""

    def close(self) -> None: ...


def perform(task: Task, item: object, device: torch.device, threads: int) -> Any:
    """Every pool runs items through here. A fixed thread count gives the same sums wherever it runs."""
    with torch_threads(threads):
        return task(item, device)


def limit_math_threads() -> None:
    """Workers share the cores, so numpy must not start a thread for each."""
    threadpool_limits(1, user_api="blas")


@dataclass(frozen=True)
class InlinePool:
    task: Task
    device: torch.device
    threads: int = 1
    size: int = 1

    def map(self, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        for index, item in enumerate(items):
            yield index, perform(self.task, item, self.device, self.threads)

    def close(self) -> None:
        pass
