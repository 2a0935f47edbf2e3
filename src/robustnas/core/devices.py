"""Choosing a device, and recovering when its memory runs out."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from robustnas.core.errors import UsageError, excerpt

Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one present."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name is None or name == "auto":
        return torch.device(next(kind for kind, count in present.items() if count))
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"Unknown device {excerpt(name)}. Use cpu, cuda, cuda:N or mps.") from None
    if (device.index or 0) >= present.get(device.type, 0):
        raise UsageError(f"The device {excerpt(name)} is not available here. Use --device cpu.")
    return device


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def in_chunks(work: Callable[[slice], Result], total: int, chunk: int) -> list[Result]:
    """Run `work` over consecutive slices, halving them whenever the device runs out of memory."""
    results: list[Result] = []
    start = 0
    while start < total:
        size = min(chunk, total - start)
        try:
            results.append(work(slice(start, start + size)))
            start += size
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            chunk = size // 2
    return results
