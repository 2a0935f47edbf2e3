"""Limits on the final network: timing it, and choosing a size at which they can be met."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from robustnas.core.devices import torch_threads
from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable
from robustnas.core.seeds import derive_rng, digest
from robustnas.networks.latency import latency_ms
from robustnas.runs.folder import LATENCIES, MANIFEST
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, check_types, in_turn
from robustnas.spaces.base import Skeleton, Space
from robustnas.spaces.catalogue import build_network, check_sizes, takes_size
from robustnas.spaces.configured import travelling
from robustnas.strategies.domain import Constraints, Domain

_WIDTHS, _DEPTHS = (32, 24, 16, 12, 8, 6, 4, 3, 2), (8, 5, 3, 1)
_PUBLISHED_WIDTH, _PUBLISHED_DEPTH = 36, 20
_TYPICAL, _ENOUGH = 5, 3


@dataclass(frozen=True)
class Latency:
    """The median time for one image in plain PyTorch. The defaults are for records of release 0.1."""

    ms: float
    device: str = "an unrecorded device"
    threads: int = 1
    limit_ms: float | None = None


class LatencyMeter(JournalledMap[tuple[str, Skeleton], Latency]):
    """Timings vary, so each is recorded, and a resumed search draws the same candidates."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(Journal(folder, LATENCIES))
        self._device = device

    def __call__(self, arch: str, skeleton: Skeleton) -> float:
        return self.timing(arch, skeleton).ms

    def timing(self, arch: str, skeleton: Skeleton) -> Latency:
        return self.map([(arch, skeleton)], in_turn(self._time))[0]

    def _time(self, item: tuple[str, Skeleton]) -> Latency:
        # One thread, as in the search loop, so that every timing that meets the limit is of one kind.
        with torch_threads(1):
            return Latency(latency_ms(build_network(*item, seed=0), self._device), str(self._device), 1)

    def key(self, item: tuple[str, Skeleton]) -> Hashable:
        return digest(item[0], jsonable(item[1]))[:16]

    def write(self, item: tuple[str, Skeleton], value: Latency) -> dict[str, Any]:
        return {"key": self.key(item), "ms": value.ms, "device": value.device, "threads": value.threads}

    def read(self, record: dict[str, Any]) -> tuple[Hashable, Latency]:
        return record.pop("key"), Latency(**check_types(Latency, record | {"ms": float(record["ms"])}))


def fitting_skeleton(
    space: Space,
    largest: Skeleton,
    constraints: Constraints,
    latency: Callable[[str, Skeleton], float],
    *,
    keep_cells: bool,
    keep_channels: bool,
) -> Skeleton:
    """The largest size at which typical networks meet the limits. It narrows first, then drops cells."""
    space, rng = travelling(space, largest), derive_rng("typical")
    typical = [space.decode(space.sample(rng)) for _ in range(_TYPICAL)]
    if not any(takes_size(typical[0], size, largest.image_shape) for size in ("cells", "channels")):
        keep_cells = keep_channels = True
    sizes = [largest]
    if not keep_channels:
        narrower = [width for width in _WIDTHS if width < (largest.channels or _PUBLISHED_WIDTH)]
        sizes += [replace(largest, channels=width) for width in narrower]
    if not keep_cells:
        shallower = [depth for depth in _DEPTHS if depth < (largest.cells or _PUBLISHED_DEPTH)]
        sizes += [replace(sizes[-1], cells=depth) for depth in shallower]
    for size in sizes:
        domain = Domain(space, size, constraints, latency=latency)
        if sum(domain.excess(arch) is None for arch in typical) >= _ENOUGH:
            break
    domain.check_possible()
    return domain.skeleton


def size_warnings(
    archs: Sequence[str], cells: int | None, channels: int | None, skeleton: Skeleton, out: str | Path | None
) -> list[str]:
    """Refuse a size that changes nothing. A folder that release 0.1 began with one only gets a warning."""
    try:
        return check_sizes(archs, cells, channels, skeleton.image_shape) if archs else []
    except UsageError as refusal:
        if out is None or not (Path(out) / MANIFEST).exists():
            raise
        return [str(refusal)]
