"""The sizes that one run delivers, the space that holds them, and the paths that train its supernet."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from robustnas.core.errors import UsageError
from robustnas.core.seeds import derive_rng, derive_seed
from robustnas.pipelines.auto.shapes import SMALLEST, first_choice
from robustnas.spaces.base import Genes, Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.residual import Residual, ResidualNets
from robustnas.strategies.domain import Constraints, Domain

_SMALLER_SIZES = 4
_GROWTHS = (100, 125, 150, 175, 200)
_DRAWS, _MOST_CANDIDATES, _MOST_TIMED, _LEAST_SHARE = 150, 48, 6, 0.85
_STEPS_PER_STUDENT = 16
"""Setting a path up for the kernels costs as much as a few steps."""


@dataclass(frozen=True)
class Size:
    limits: Constraints
    default: Residual
    """The network that `auto` would train within these limits. The search has to beat it."""


def sizes_from(largest: Residual, skeleton: Skeleton, given: Constraints, front: Sequence[int]) -> list[Size]:
    """`largest`, then a size for each limit on MACs in `front`, or else for a few halvings of the limit."""
    params, macs, _ = cost_of(str(largest), skeleton)
    by_params = given.max_params is not None and given.max_macs is None and not front
    name, own = ("max_params", params) if by_params else ("max_macs", macs)
    # Time or data may have kept `largest` far below the limits, and then the search should stay near it.
    top = replace(given, max_macs=min(given.max_macs or macs, round(1.25 * macs))) if not by_params else given
    top = replace(top, max_params=min(top.max_params or 2 * params, 2 * params))
    halvings = (limit for k in itertools.count(1) if (limit := (getattr(given, name) or own) >> k) < own)
    sizes = [Size(top, largest)]
    for limit in sorted(set(front), reverse=True) or itertools.islice(halvings, _SMALLER_SIZES):
        limits = replace(top, **{name: min(limit, getattr(top, name))})
        if (default := _default_within(limits, skeleton)) is None and front:
            smallest = cost_of(str(SMALLEST.at(0, skeleton.image_shape)), skeleton).macs
            raise UsageError(f"The smallest network possible has {smallest:,} MACs, over --front {limit}.")
        if default is not None and default != sizes[-1].default:
            sizes.append(Size(limits, default))
    return sizes


def _default_within(limits: Constraints, skeleton: Skeleton) -> Residual | None:
    domain = Domain(ResidualNets(), skeleton, limits)

    def fits(network: Residual) -> bool:
        return domain.excess(str(network)) is None

    design = first_choice(0, skeleton.image_shape, fits)
    return None if design is None else design.widest(skeleton.image_shape, fits)


def space_around(sizes: Sequence[Size]) -> ResidualNets:
    """Each size's default network, with every mix of their choices, and a block more in any stage."""
    networks = [size.default for size in sizes]

    def values(found: Iterator[int]) -> tuple[int, ...]:
        return tuple(sorted(set(found)))

    growths = (round(100 * b / a) for each in networks for a, b in itertools.pairwise(each.widths))
    widest = max(each.widths[0] for each in networks)
    return ResidualNets(
        stems=values(each.stem for each in networks),
        pools=values(each.pool for each in networks),
        stages=values(len(each.depths) for each in networks),
        depths=(1, 2),
        widths=values(itertools.chain((each.widths[0] for each in networks), range(8, widest, 8))),
        growths=values(itertools.chain(growths, _GROWTHS)),
        heads=values(each.head for each in networks),
        blocks=("basic",),
        activations=("silu",),
        se=(0,),
    )


def candidates(size: Size, space: ResidualNets, skeleton: Skeleton, seed: int) -> list[str]:
    """The default network, and variations of it that are about as large or larger, within the limits.

    A supernet flatters small paths, which learn first, so much smaller ones are no candidates.
    """
    domain, default = Domain(space, skeleton, size.limits), str(size.default)
    rng, least = derive_rng(seed, default), _LEAST_SHARE * cost_of(default, skeleton).macs
    found, most = [default], _MOST_CANDIDATES if size.limits.max_latency_ms is None else _MOST_TIMED

    def fits(genes: Genes) -> bool:
        return domain.excess(space.decode(genes)) is None

    for draw in range(_DRAWS):
        drawn = domain.mutate(space.encode(default), rng, 1 + draw % 4)
        genes = space.shrunk(drawn, fits, rng)
        arch = default if genes is None else space.decode(genes)
        if len(found) < most and arch not in found and cost_of(arch, skeleton).macs >= least:
            found.append(arch)
    return found


def sandwich(by_size: Sequence[Sequence[str]], seed: int, step: int) -> list[str]:
    """The largest default network, and one student: in turn, a candidate of each size, and the smallest."""
    turn = step // _STEPS_PER_STUDENT
    choices = [*by_size, by_size[-1][:1]][turn % (len(by_size) + 1)]
    return [by_size[0][0], choices[derive_seed(seed, "path", turn) % len(choices)]]
