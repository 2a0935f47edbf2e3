"""Clocks and memory gauges."""

import contextlib
import statistics
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from benchmarks.common import timed
from robustnas.data.dataset import Dataset

Rows = Iterator[list[str]]


@dataclass(frozen=True)
class Bench:
    inputs: Path
    data: Dataset
    device: torch.device
    full: bool
    matmul_rate: float
    clock: Callable[[], float]
    compiles: bool
    release: Path | None


def row(work: str, baseline: float, ours: float, notes: str = "") -> list[str]:
    return [work, f"{baseline:.4g} s", f"{ours:.3g} s", f"{baseline / ours:.1f}×", notes]


def matmul_rate(device: torch.device) -> float:
    """Float32 operations a second, at the best of several tries."""
    square = torch.rand(2048, 2048, device=device)
    return 2 * 2048**3 / min(timed(torch.mm, square, square)[0] for _ in range(8))


def medians(*works: Callable[[], object], repeats: int) -> list[float]:
    """After a warm-up the works take turns, so that a drifting clock speed favours none."""
    rounds = [[timed(work)[0] for work in works] for _ in range(repeats + 1)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:], strict=True)]


@contextlib.contextmanager
def child_memory() -> Iterator[dict[int, float]]:
    """The peak resident megabytes of each process that starts inside the block, by process id."""
    peaks: dict[int, float] = {}
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.2):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    peaks[child.pid] = max(peaks.get(child.pid, 0), child.memory_info().rss / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        finished.set()
        watcher.join()
