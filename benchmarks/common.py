"""What the benchmark scripts share."""

import argparse
import itertools
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.stats
import torch

from robustnas.core.containers import core_count
from robustnas.core.progress import show_progress
from robustnas.tables.agreement import Values, agreement


def parser(description: str | None) -> argparse.ArgumentParser:
    show_progress()
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--inputs",
        type=Path,
        default=Path("../shared"),
        help="the folder with data/ and tables/: see CONTRIBUTING.md",
    )
    options.add_argument(
        "--out", type=Path, default=Path("runs/benchmarks"), help="where resumable work is kept"
    )
    return options


def number(value: float | None, form: str = ".2f") -> str:
    return "undefined" if value is None else format(value, form)


def mean_text(values: Sequence[float]) -> str:
    """With its 95% interval, by Student's t."""
    margin = scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)
    return f"{np.mean(values):.2f} ± {margin:.2f}"


def tau_text(scores: Values, target: Values) -> str:
    result = agreement(scores, target, np.ones_like(target), None, 0)
    return f"{number(result.kendall)} ({' to '.join(map(number, result.kendall_interval or [None]))})"


def timed(work, *arguments, **options):
    started = time.perf_counter()
    result = work(*arguments, **options)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    processor = names[0].partition(":")[2].strip() if names else platform.processor()
    return f"{processor}, {core_count()} cores, torch {torch.__version__}"


def print_table(header, rows) -> None:
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
