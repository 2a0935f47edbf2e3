"""What a search space provides. Architectures travel as text, which every space can parse back."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from robustnas.core import limits
from robustnas.core.errors import UsageError, check_range
from robustnas.core.registry import Registry
from robustnas.core.settings import Settings
from robustnas.networks.graph import Graph, Shape

Genes = tuple[int, ...]


@dataclass(frozen=True)
class Skeleton:
    """Everything about a network but its architecture. None means the space's published value.

    Args:
        classes: How many logits it gives.
        image_shape: (channels, height, width).
        cells: How many cells are stacked, in a space that has cells.
        channels: The first width, in a space whose texts do not state it.
        stem: DARTS only: "cifar" or "imagenet". By default, "imagenet" for sides of 128 or more.
        auxiliary: DARTS only: whether to add the auxiliary head.

    Example:
        >>> space.graph(arch, robustnas.Skeleton(classes=4, image_shape=(1, 28, 28))).params
    """

    classes: int = 10
    image_shape: Shape = (3, 32, 32)
    cells: int | None = None
    channels: int | None = None
    stem: str | None = None
    auxiliary: bool = False

    def __post_init__(self) -> None:
        if len(self.image_shape) != 3:
            raise UsageError(f"The image shape must be (channels, height, width), not {self.image_shape}.")
        object.__setattr__(self, "image_shape", tuple(int(side) for side in self.image_shape))
        check_range("The number of classes", self.classes, 2, limits.CLASSES)
        check_range("The number of cells", self.cells, 1, limits.CELLS)
        check_range("The number of channels", self.channels, 2, limits.CHANNELS)
        for side in self.image_shape:
            check_range("A dimension of the image shape", side, 1, limits.IMAGE_SIDE)
        if self.stem not in (None, "cifar", "imagenet"):
            raise UsageError(f"The stem must be cifar or imagenet, not {self.stem!r}.")


class Space(Settings, abc.ABC):
    """A set of architectures. Sampling, mutation and crossover all derive from `choices`.

    An architecture is a tuple of integer genes, and a text that `decode` and `encode` convert to and from
    them. Fields are the space's settings. Those that change a network travel with its text.

    Example:
        >>> @robustnas.register_space("one")
        ... class One(robustnas.Space):
        ...     def choices(self): return [(8, 16, 32)]
        ...     def decode(self, genes): return f"one-{genes[0]}"
        ...     def encode(self, arch): return (int(arch.removeprefix("one-")),)
        ...     def recognises(self, text): return text.startswith("one-")
        ...     def graph(self, arch, skeleton):
        ...         graph = robustnas.GraphBuilder(skeleton.image_shape)
        ...         x = graph.relu(graph.conv(0, "conv", self.encode(arch)[0], kernel=3))
        ...         return graph.finish(graph.classifier(x, "classifier", skeleton.classes))
    """

    has_skips: ClassVar[bool] = False
    default_proxy: ClassVar[str] = "default"
    """The proxy that ranks this space best. "default" chooses one by each network's wiring."""
    slices_weights: ClassVar[bool] = False
    """Whether layers of one name differ in width, and take the first channels of the widest's weights."""

    @abc.abstractmethod
    def choices(self) -> list[tuple[int, ...]]:
        """The values that each gene may take."""

    @abc.abstractmethod
    def decode(self, genes: Genes) -> str:
        """The text of the architecture with these `genes`."""

    @abc.abstractmethod
    def encode(self, arch: str) -> Genes:
        """The genes of `arch`. Malformed text raises UsageError."""

    @abc.abstractmethod
    def recognises(self, text: str) -> bool:
        """Whether `text` is meant for this space, even if it is malformed."""

    @abc.abstractmethod
    def graph(self, arch: str, skeleton: Skeleton) -> Graph:
        """The layers of `arch`, for the images, classes and size in `skeleton`."""

    def tidy(self, text: str) -> str:
        """`text` as the space prints it. Malformed text raises UsageError."""
        return self.decode(self.encode(text))

    def key(self, arch: str) -> str:
        """A text that is equal for architectures that compute the same family of functions."""
        return arch

    def smallest(self) -> Genes:
        """The genes of a connected network with the fewest parameters and MACs."""
        return tuple(values[0] for values in self.choices())

    def sample(self, rng: np.random.Generator) -> Genes:
        return self.repair(tuple(values[rng.integers(len(values))] for values in self.choices()), rng)

    def repair(self, genes: Genes, rng: np.random.Generator) -> Genes:
        """Fix genes that break a rule between choices."""
        return genes

    def shrunk(self, genes: Genes, fits: Callable[[Genes], bool], rng: np.random.Generator) -> Genes | None:
        """Genes like these that `fits` accepts. With None, the search mixes in those of `smallest`."""
        return None

    def skips(self, arch: str) -> int:
        return self.operations(arch).get("normal", []).count("skip_connect")

    def with_skips(self, genes: Genes, count: int, rng: np.random.Generator, *, cheap: bool = False) -> Genes:
        """`genes` with exactly `count` skips. A `cheap` replacement for a skip has no weights."""
        raise UsageError("This space has no skip connections to count. Leave out --skips.")

    def cells(self, arch: str) -> dict[str, list[tuple[str, int, int]]]:
        """Each kind of cell's edges, as (operation, source state, target state)."""
        return {}

    def operations(self, arch: str) -> dict[str, list[str]]:
        return {name: [edge[0] for edge in edges] for name, edges in self.cells(arch).items()}

    def shared_graph(self, arch: str, skeleton: Skeleton) -> Graph:
        """`arch` as a path of the supernet: layers that share weights have the same name."""
        raise UsageError("This space has no supernet. Use darts, nb201 or residual, or another evaluator.")

    def covering_archs(self) -> list[str]:
        """Architectures whose paths use every weight of the supernet between them."""
        choices = self.choices()
        longest = max(map(len, choices))
        return [
            self.decode(tuple(values[turn % len(values)] for values in choices)) for turn in range(longest)
        ]

    def covering_archs_within(self, fits: Callable[[str], bool]) -> list[str]:
        """The same, for a supernet that need only hold the architectures that `fits` accepts."""
        return self.covering_archs()


def set_skips(
    genes: Genes, positions: range, skip: int, others: list[int], count: int, rng: np.random.Generator
) -> Genes:
    """Change as few of the genes at `positions` as will leave `count` of them equal to `skip`."""
    check_range("The number of skips", count, 0 if others else len(positions), len(positions))
    changed = list(genes)
    order = [int(index) for index in rng.permutation(positions)]
    skipping = [index for index in order if genes[index] == skip]
    for index in skipping[count:]:
        changed[index] = int(rng.choice(others))
    for index in [index for index in order if genes[index] != skip][: max(count - len(skipping), 0)]:
        changed[index] = skip
    return tuple(changed)


SPACES: Registry[Space] = Registry("space", "robustnas.spaces")
