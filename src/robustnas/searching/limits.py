"""Limits on the final network: timing it, and choosing a size at which they can be met."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from robustnas.core.devices import torch_threads
from robustnas.core.files import jsonable
from robustnas.core.seeds import derive_rng, digest
from robustnas.models.latency import network_latency_ms
from robustnas.runs.folder import LATENCIES
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, in_turn
from robustnas.spaces.base import Skeleton, Space
from robustnas.spaces.catalogue import build_network, takes_size
from robustnas.spaces.configured import with_settings_in_text
from robustnas.strategies.domain import Constraints, Domain

_WIDTHS, _DEPTHS = (32, 24, 16, 12, 8, 6, 4, 3, 2), (8, 5, 3, 1)
_PUBLISHED_WIDTH, _PUBLISHED_DEPTH = 36, 20
_TYPICAL, _ENOUGH = 5, 3


@dataclass(frozen=True)
class Latency:
    """The median time for one image."""

    ms: float
    device: str
    threads: int
    limit_ms: float | None = None
    runtime: str = "PyTorch"


@dataclass(frozen=True, kw_only=True)
class _Timing(Latency):
    key: str


class LatencyMeter(JournalledMap[tuple[str, Skeleton], _Timing]):
    """Timings vary, so each is recorded, and a resumed search draws the same candidates."""

    def __init__(self, folder: Path, device: object = None) -> None:
        super().__init__(Journal(folder, LATENCIES), _Timing, lambda timing: timing.key)

    def __call__(self, arch: str, skeleton: Skeleton) -> float:
        return self.timing(arch, skeleton).ms

    def timing(self, arch: str, skeleton: Skeleton) -> Latency:
        timing = self.map([(arch, skeleton)], in_turn(self._time))[0]
        return Latency(timing.ms, timing.device, timing.threads, runtime=timing.runtime)

    def _time(self, item: tuple[str, Skeleton]) -> _Timing:
        # One thread, as in the search loop, so that every timing that meets the limit is of one kind.
        with torch_threads(1):
            ms, runtime = network_latency_ms(build_network(*item, seed=0))
        return _Timing(ms, "cpu", 1, runtime=runtime, key=self.key(item))

    def key(self, item: tuple[str, Skeleton]) -> str:
        return digest(item[0], jsonable(item[1]))[:16]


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
    space, rng = with_settings_in_text(space, largest), derive_rng("typical")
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
