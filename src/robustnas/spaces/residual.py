"""Residual networks that train fast and export well, from a thousand parameters to hundreds of millions."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from robustnas.core.errors import UsageError, excerpt, unknown
from robustnas.core.settings import Joined
from robustnas.networks.graph import Graph, Shape
from robustnas.networks.operations.activations import ACTIVATIONS
from robustnas.spaces.base import SPACES, Genes, Skeleton, Space
from robustnas.spaces.notation import parse_call, starts_call
from robustnas.spaces.residual_layers import residual_graph

BLOCKS = ("bottleneck", "depthwise", "basic")
_ACTIVATION_NAMES = tuple(ACTIVATIONS)
_MOST_STAGES, _DEEPEST, _WIDEST, _LONGEST_STRIDE, _LARGEST_HEAD = 4, 64, 8192, 256, 8


@dataclass(frozen=True)
class Residual:
    """One network. Its `str` is the architecture text.

    Args:
        stem: The stride of the first convolution, whose kernel is two pixels larger.
        depths: The blocks of each of two to four stages. Every stage but the first halves the resolution.
        widths: The channels of each stage.
        block: "basic", "bottleneck" or "depthwise".
        activation: "relu", "silu" or "gelu".
        se: 1 to end each block with squeeze-and-excitation.
        head: The side of the grid to which the last map is averaged for the linear layer.
        pool: Averages squares of this side before the stem, which lowers the working resolution cheaply.

    Example:
        robustnas.build(str(Residual(stem=2, depths=(1, 2, 1), widths=(24, 48, 96))))
    """

    stem: int = 2
    depths: Sequence[int] = (1, 1, 1)
    widths: Sequence[int] = (16, 28, 52)
    block: str = "basic"
    activation: str = "silu"
    se: int = 0
    head: int = 2
    pool: int = 1

    def __post_init__(self) -> None:
        for name, most in (("depths", _DEEPEST), ("widths", _WIDEST)):
            sizes = getattr(self, name)
            if not (isinstance(sizes, list | tuple) and 2 <= len(sizes) <= _MOST_STAGES):
                raise UsageError(f"A Residual's {name} must be a list of two to four numbers, one per stage.")
            object.__setattr__(self, name, tuple(_whole(name, size, 1, most) for size in sizes))
        if len(self.depths) != len(self.widths):
            raise UsageError(f"This Residual has {len(self.depths)} depths but {len(self.widths)} widths.")
        ranges = {"stem": (1, _LONGEST_STRIDE), "pool": (1, _LONGEST_STRIDE), "head": (1, _LARGEST_HEAD)}
        for name, (least, most) in {**ranges, "se": (0, 1)}.items():
            object.__setattr__(self, name, _whole(name, getattr(self, name), least, most))
        for name, known in (("block", BLOCKS), ("activation", _ACTIVATION_NAMES)):
            if getattr(self, name) not in known:
                raise unknown(name, getattr(self, name), known)

    @classmethod
    def parse(cls, text: str) -> Self:
        """The network of an architecture text. Fields that it leaves out take their defaults."""
        return cls(**parse_call(text, "Residual", tuple(field.name for field in dataclasses.fields(cls))))

    def __str__(self) -> str:
        pool = f", pool={self.pool}" if self.pool > 1 else ""
        return (
            f"Residual(stem={self.stem}, depths={list(self.depths)}, widths={list(self.widths)}, "
            f"block='{self.block}', activation='{self.activation}', se={self.se}, head={self.head}{pool})"
        )


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise UsageError(
            f"A Residual's {name} takes whole numbers from {least} to {most:,}: {excerpt(value)}."
        )
    return int(value)


def small_resnet(image_shape: Shape, channels: int | None = None) -> Residual:
    """The baseline `small-resnet`: a stem down to about 16 rows, three blocks, and a 2×2 head."""
    widths = [_multiple_of_four((channels or 16) * factor) for factor in (1, 1.75, 3.25)]
    return Residual(stem=max(1, round(image_shape[1] / 16)), widths=widths)


def _multiple_of_four(width: float) -> int:
    return min(4 * max(1, round(width / 4)), _WIDEST)


def _grown(width: int, percent: int) -> int:
    return _multiple_of_four(width * percent / 100)


def _nearest(values: Sequence[int], wanted: float) -> int:
    return min(values, key=lambda value: abs(math.log(value / wanted)))


_Choices = Joined, Field(min_length=1)
_STEM, _POOL, _STAGES, _BLOCK, _ACTIVATION, _SE, _HEAD, _WIDTH = range(8)
_DEPTHS, _GROWTHS = slice(8, 12), slice(12, 15)


@SPACES.register("residual")
class ResidualNets(Space):
    """Residual networks that train fast and export well, at any size.

    Each setting lists the values to search. `cells` and `channels` do not apply.

    The genes are the stem, pool, number of stages, block, activation, gate, head and first width, then
    four depths and three growths. A text may lie off this grid, and is then encoded as its nearest point.
    """

    default_proxy: ClassVar[str] = "smooth-compute"
    slices_weights: ClassVar[bool] = True

    stems: Annotated[tuple[Annotated[int, Field(ge=1, le=_LONGEST_STRIDE)], ...], *_Choices] = (1, 2, 3, 4)
    pools: Annotated[tuple[Annotated[int, Field(ge=1, le=_LONGEST_STRIDE)], ...], *_Choices] = (1,)
    stages: Annotated[tuple[Annotated[int, Field(ge=2, le=_MOST_STAGES)], ...], *_Choices] = (2, 3, 4)
    depths: Annotated[tuple[Annotated[int, Field(ge=1, le=_DEEPEST)], ...], *_Choices] = (1, 2, 3, 4)
    widths: Annotated[tuple[Annotated[int, Field(ge=1, le=_WIDEST)], ...], *_Choices] = (
        *range(4, 64, 4),
        *range(64, 128, 8),
        *range(128, 257, 16),
    )
    """Of the first stage."""
    growths: Annotated[tuple[Annotated[int, Field(ge=50, le=400)], ...], *_Choices] = (
        *(100, 125, 150, 175, 185, 200),
    )
    """Each later stage's width, as a percentage of the one before. It is rounded to a multiple of 4."""
    blocks: Annotated[tuple[Literal["basic", "bottleneck", "depthwise"], ...], *_Choices] = (
        "basic",
        "bottleneck",
        "depthwise",
    )
    activations: Annotated[tuple[Literal["relu", "silu", "gelu"], ...], *_Choices] = ("relu", "silu", "gelu")
    se: Annotated[tuple[Annotated[int, Field(ge=0, le=1)], ...], *_Choices] = (0, 1)
    heads: Annotated[tuple[Annotated[int, Field(ge=1, le=_LARGEST_HEAD)], ...], *_Choices] = (1, 2, 3)

    def choices(self) -> list[tuple[int, ...]]:
        blocks = [BLOCKS.index(name) for name in self.blocks]
        activations = [_ACTIVATION_NAMES.index(name) for name in self.activations]
        single = self.stems, self.pools, self.stages, blocks, activations, self.se, self.heads, self.widths
        per_stage = [self.depths] * _MOST_STAGES + [self.growths] * (_MOST_STAGES - 1)
        return [tuple(sorted(set(values))) for values in (*single, *per_stage)]

    def decode(self, genes: Genes) -> str:
        return str(_design(genes))

    def encode(self, arch: str) -> Genes:
        return self._genes(Residual.parse(arch))

    def recognises(self, text: str) -> bool:
        return starts_call(text, "Residual")

    def tidy(self, text: str) -> str:
        return str(Residual.parse(text))

    def repair(self, genes: Genes, rng: np.random.Generator) -> Genes:
        """Genes of absent stages, and growths that round alike, take one standard value."""
        return self._genes(_design(genes))

    def smallest(self) -> Genes:
        """A longer stride saves MACs but costs parameters. This has the fewest parameters."""
        genes = list(super().smallest())
        genes[_POOL] = max(self.pools)
        return self._genes(_design(tuple(genes)))

    def shrunk(self, genes: Genes, fits: Callable[[Genes], bool], rng: np.random.Generator) -> Genes | None:
        """The widest network of this design that fits. If none does, the design is simplified first."""
        widths = [width for width in self.choices()[_WIDTH] if width <= genes[_WIDTH]]
        changed, smallest = list(genes), self.smallest()

        def at_width(width: int) -> Genes:
            return self.repair((*changed[:_WIDTH], width, *changed[_WIDTH + 1 :]), rng)

        others = [int(gene) for gene in rng.permutation(len(genes)) if gene not in (_STEM, _WIDTH)]
        stems = [(_STEM, max(self.stems)), (_STEM, min(self.stems))]  # the fewest MACs, then parameters
        steps = [(_WIDTH, genes[_WIDTH]), *((gene, smallest[gene]) for gene in others), *stems]
        for gene, value in steps:
            changed[gene] = value
            if fits(at_width(widths[0])):
                too_wide = bisect.bisect_left(widths, True, lo=1, key=lambda width: not fits(at_width(width)))
                return at_width(widths[too_wide - 1])
        return None

    def graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return residual_graph(Residual.parse(arch), skeleton)

    def shared_graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return residual_graph(Residual.parse(arch), skeleton, shared=True)

    def covering_archs(self) -> list[str]:
        """The largest network of each stem, head and kind of block. The others are cut from these."""
        choices = self.choices()
        largest = tuple(map(max, choices))
        varied = [(_STEM, _POOL), (_STAGES, _HEAD), (_BLOCK,), (_ACTIVATION,)]
        archs = []
        for positions in varied:
            for values in itertools.product(*(choices[index] for index in positions)):
                changed = dict(zip(positions, values, strict=True))
                archs.append(self.decode(tuple(changed.get(*gene) for gene in enumerate(largest))))
        return archs

    def covering_archs_within(self, fits: Callable[[str], bool]) -> list[str]:
        designs = [Residual.parse(arch) for arch in self.covering_archs()]
        bounds = {block: self._width_bounds(block, fits) for block in self.blocks}
        return [
            str(dataclasses.replace(design, block=block, widths=widths[: len(design.depths)]))
            for design in designs
            for block, widths in bounds.items()
        ]

    def _width_bounds(self, block: str, fits: Callable[[str], bool]) -> list[int]:
        """For each stage, a width that no network that fits exceeds.

        The cheapest way to a wide stage is to grow fastest before it, and slowest after it.
        """
        plain = dataclasses.replace(_design(self.smallest()), block=block)
        bounds = []
        for stage in range(max(self.stages)):
            count = min(each for each in self.stages if each > stage)
            growths = [max(self.growths)] * stage + [min(self.growths)] * (count - 1 - stage)
            for first in sorted(self.widths):
                widths = list(itertools.accumulate(growths, _grown, initial=first))
                design = dataclasses.replace(plain, depths=[min(self.depths)] * count, widths=widths)
                if not any(fits(str(dataclasses.replace(design, stem=stem))) for stem in self.stems):
                    break
            bounds.append(widths[stage])
        return bounds

    def _genes(self, design: Residual) -> Genes:
        choices, absent = self.choices(), _MOST_STAGES - len(design.depths)
        growths = [
            min(choices[-1], key=lambda percent: (abs(_grown(before, percent) - after), -percent))
            for before, after in zip(design.widths, design.widths[1:], strict=False)
        ]
        return (
            _nearest(choices[_STEM], design.stem),
            _nearest(choices[_POOL], design.pool),
            _nearest(choices[_STAGES], len(design.depths)),
            _if_offered(choices[_BLOCK], BLOCKS.index(design.block)),
            _if_offered(choices[_ACTIVATION], _ACTIVATION_NAMES.index(design.activation)),
            _if_offered(choices[_SE], design.se),
            _nearest(choices[_HEAD], design.head),
            _nearest(choices[_WIDTH], design.widths[0]),
            *(_nearest(self.depths, depth) for depth in design.depths),
            *(min(self.depths) for _ in range(absent)),
            *growths,
            *(max(self.growths) for _ in range(absent)),
        )


def _if_offered(values: Sequence[int], wanted: int) -> int:
    return wanted if wanted in values else values[0]


def _design(genes: Genes) -> Residual:
    stages, widths = genes[_STAGES], [genes[_WIDTH]]
    for percent in genes[_GROWTHS][: stages - 1]:
        widths.append(_grown(widths[-1], percent))
    return Residual(
        stem=genes[_STEM],
        depths=genes[_DEPTHS][:stages],
        widths=widths,
        block=BLOCKS[genes[_BLOCK]],
        activation=_ACTIVATION_NAMES[genes[_ACTIVATION]],
        se=genes[_SE],
        head=genes[_HEAD],
        pool=genes[_POOL],
    )
