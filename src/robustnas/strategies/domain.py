"""The architectures that a search may propose, and the moves between them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from robustnas.core.errors import UsageError
from robustnas.spaces.base import Genes, Skeleton, Space
from robustnas.spaces.catalogue import cost_of

_LISTABLE = 20_000
_DRAWS = 300
_SHRINK_STEPS = 8


@dataclass(frozen=True)
class Constraints:
    """Limits on the final network."""

    max_params: int | None = None
    max_macs: int | None = None
    max_latency_ms: float | None = None
    skips: int | None = None


class Domain:
    """A space under constraints, or only its `members` if those are given.

    Methods that propose take `taken`, the keys proposed so far, and add to it. They return None, or
    fewer than were asked for, when nothing new can be found.
    """

    def __init__(
        self,
        space: Space,
        skeleton: Skeleton,
        constraints: Constraints,
        members: Sequence[str] | None = None,
        latency: Callable[[str, Skeleton], float] | None = None,
    ) -> None:
        self.space, self.skeleton, self.constraints = space, skeleton, constraints
        self.choices = space.choices()
        self._latency = latency
        self._members = None if members is None else sorted(members)
        self._smallest = self._with_skips(space.smallest(), np.random.default_rng(0), cheap=True)

    def excess(self, arch: str) -> str | None:
        """The first size limit that `arch` breaks, in words."""
        limits = self.constraints
        if (
            limits.max_params is not None
            and (params := cost_of(arch, self.skeleton).params) > limits.max_params
        ):
            return f"has {params:,} parameters, over --max-params {limits.max_params}"
        if limits.max_macs is not None and (macs := cost_of(arch, self.skeleton).macs) > limits.max_macs:
            return f"has {macs:,} MACs, over --max-macs {limits.max_macs}"
        most = limits.max_latency_ms
        if most is not None and self._latency and (latency := self._latency(arch, self.skeleton)) > most:
            return f"takes {latency:.2f} ms, over --max-latency-ms {most:g}"
        return None

    def check_possible(self) -> None:
        smallest = self.space.decode(self._smallest)
        if self._members is not None:
            if any(map(self._allows, self._members)):
                return
            if not (members := list(filter(self._has_right_skips, self._members))):
                raise UsageError(
                    f"No network of the table has {self.constraints.skips} skips. Change --skips."
                )
            smallest = min(members, key=lambda arch: cost_of(arch, self.skeleton))
        elif self.space.shrunk(self._smallest, self._fits, np.random.default_rng(0)) is not None:
            return  # the network with the fewest MACs need not be the one with the fewest parameters
        if excess := self.excess(smallest):
            raise UsageError(
                f"The smallest network possible {excess}. Raise the limit, or lower --cells or --channels."
            )

    @cached_property
    def listing(self) -> dict[str, str] | None:
        """Every allowed architecture by key, if there are few enough to list."""
        archs = self._members
        if archs is None:
            if math.prod(map(len, self.choices)) > _LISTABLE or self.constraints.max_latency_ms is not None:
                return None
            rng = np.random.default_rng(0)
            archs = [
                self.space.decode(g)
                for g in itertools.product(*self.choices)
                if self.space.repair(g, rng) == g
            ]
        return {self.space.key(arch): arch for arch in reversed(archs) if self._allows(arch)}

    def sample(self, count: int, rng: Generator, taken: set[str]) -> list[str]:
        found: list[str] = []
        while self._members is None and len(found) < count:
            drawn = (self._claim(self.space.sample(rng), rng, taken) for _ in range(_DRAWS))
            if (arch := next(filter(None, drawn), None)) is None:
                break
            found.append(arch)
        if len(found) < count and self.listing:
            left = [key for key in self.listing if key not in taken]
            keys = [left[index] for index in rng.permutation(len(left))[: count - len(found)]]
            taken.update(keys)
            found += [self.listing[key] for key in keys]
        return found

    def near(self, genes: Genes, rng: Generator, taken: set[str]) -> str | None:
        """The architecture of `genes` if it is new and allowed, or else one that is close to it."""
        for attempt in range(20):
            if arch := self._claim(self.mutate(genes, rng, (attempt + 7) // 8), rng, taken):
                return arch
        if self._members is None or not self.listing:
            return next(iter(self.sample(1, rng, taken)), None)
        keys = list(self.listing)
        distances = (self._listed_genes != genes).sum(axis=1) + rng.random(len(keys))
        key = next((keys[index] for index in distances.argsort() if keys[index] not in taken), None)
        if key is None:
            return None
        taken.add(key)
        return self.listing[key]

    def mutate(self, genes: Genes, rng: Generator, count: int = 1) -> Genes:
        """Give `count` genes another value."""
        changed, free = list(genes), [index for index, values in enumerate(self.choices) if len(values) > 1]
        for index in rng.permutation(free)[:count]:
            others = [value for value in self.choices[index] if value != genes[index]]
            changed[index] = others[rng.integers(len(others))]
        return self.space.repair(tuple(changed), rng)

    def cross(self, first: Genes, second: Genes, rng: Generator) -> Genes:
        """Uniform crossover. A gene keeps its place, so it stays within its choices."""
        mixed = np.where(rng.random(len(first)) < 0.5, first, second)
        return self.space.repair(tuple(map(int, mixed)), rng)

    def offspring(self, ranked: Sequence[str], count: int, rng: Generator, taken: set[str]) -> list[str]:
        """Children of parents that win binary tournaments in `ranked`, which is best first."""

        def parent() -> Genes:
            return self.space.encode(ranked[rng.integers(len(ranked), size=2).min()])

        def child() -> Genes:
            return self.mutate(self.cross(parent(), parent(), rng), rng, min(rng.poisson(1), 3))

        return list(itertools.islice(iter(lambda: self.near(child(), rng, taken), None), count))

    def features(self, archs: Sequence[str]) -> NDArray[np.float64]:
        """N×F: each gene one-hot, then how often each value occurs among genes with the same choices."""
        genes = np.array([self.space.encode(arch) for arch in archs]).reshape(len(archs), len(self.choices))
        hot = [genes[:, [index]] == np.array(values) for index, values in enumerate(self.choices)]
        counts = [
            np.sum([columns for columns, own in zip(hot, self.choices, strict=True) if own == values], axis=0)
            for values in dict.fromkeys(self.choices)
        ]
        return np.concatenate([*hot, *counts], axis=1, dtype=np.float64)

    @cached_property
    def _listed_genes(self) -> NDArray[np.int64]:
        return np.array([self.space.encode(arch) for arch in (self.listing or {}).values()])

    def _has_right_skips(self, arch: str) -> bool:
        return self.constraints.skips is None or self.space.skips(arch) == self.constraints.skips

    def _fits(self, genes: Genes) -> bool:
        return self.excess(self.space.decode(genes)) is None

    def _allows(self, arch: str) -> bool:
        return self._has_right_skips(arch) and self.excess(arch) is None

    def _with_skips(self, genes: Genes, rng: Generator, *, cheap: bool = False) -> Genes:
        skips = self.constraints.skips
        return genes if skips is None else self.space.with_skips(genes, skips, rng, cheap=cheap)

    def _claim(self, genes: Genes, rng: Generator, taken: set[str]) -> str | None:
        genes = self._with_skips(self.space.repair(genes, rng), rng)
        arch = self.space.decode(genes) if self._members is not None else self._shrunk(genes, rng)
        key = self.space.key(arch) if arch else None
        if key is None or key in taken or (self._members is not None and key not in (self.listing or {})):
            return None
        taken.add(key)
        return self.listing[key] if self._members is not None and self.listing else arch

    def _shrunk(self, genes: Genes, rng: Generator) -> str | None:
        """Take ever more genes from the smallest network until the limits hold. Rejection might not end."""
        arch = self.space.decode(genes)
        if self.excess(arch) is None:
            return arch
        if (smaller := self.space.shrunk(genes, self._fits, rng)) is not None:
            return self.space.decode(smaller)
        turns = rng.permutation(len(genes)) * _SHRINK_STEPS // len(genes)
        for step in range(_SHRINK_STEPS):
            mixed = tuple(map(int, np.where(turns <= step, self._smallest, genes)))
            arch = self.space.decode(self._with_skips(self.space.repair(mixed, rng), rng, cheap=True))
            if self.excess(arch) is None:
                return arch
        return None
