"""The cores and memory that this process may use, which a container or a batch job can limit."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def memory_bytes() -> int | None:
    """None where the system does not say, as on Windows."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")] if hasattr(os, "sysconf") else []
    for group in _groups("memory"):
        sizes += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    return min(sizes, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups, of version 1 and 2, and their parents, whose limits also hold."""
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                yield from (_CGROUPS / controllers / level for level in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """Nothing if a file is missing or says "max"."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
