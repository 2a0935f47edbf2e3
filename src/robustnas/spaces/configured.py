"""Keeps a plug-in space's settings with its architectures, as in `chain-3-5-1 @ chain:width=64`."""

import contextlib
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from robustnas.core.errors import UsageError, excerpt
from robustnas.core.registry import fold_name
from robustnas.networks.graph import Graph
from robustnas.spaces.base import SPACES, Genes, Skeleton, Space

_SEPARATOR = " @ "


class Configured(Space):
    """Stands in for `space`, whose own texts say nothing of its settings."""

    space: Space
    label: str
    """The space's name and settings."""
    needed_at: Skeleton | None = None
    """If given, a text goes without the label where that would change nothing for networks of this size."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "space":
            raise AttributeError(name)
        return getattr(self.space, name)

    @property
    def has_skips(self) -> bool:  # type: ignore[override]
        return self.space.has_skips

    @property
    def default_proxy(self) -> str:  # type: ignore[override]
        return self.space.default_proxy

    @property
    def slices_weights(self) -> bool:  # type: ignore[override]
        return self.space.slices_weights

    def choices(self) -> list[tuple[int, ...]]:
        return self.space.choices()

    def decode(self, genes: Genes) -> str:
        return self._labelled(self.space.decode(genes))

    def encode(self, arch: str) -> Genes:
        return self.space.encode(self._bare(arch))

    def recognises(self, text: str) -> bool:
        return self.space.recognises(self._bare(text))

    def graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return self.space.graph(self._bare(arch), skeleton)

    def tidy(self, text: str) -> str:
        return self._labelled(self.space.tidy(self._bare(text)))

    def key(self, arch: str) -> str:
        return self.space.key(self._bare(arch))

    def smallest(self) -> Genes:
        return self.space.smallest()

    def sample(self, rng: np.random.Generator) -> Genes:
        return self.space.sample(rng)

    def repair(self, genes: Genes, rng: np.random.Generator) -> Genes:
        return self.space.repair(genes, rng)

    def shrunk(self, genes: Genes, fits: Callable[[Genes], bool], rng: np.random.Generator) -> Genes | None:
        return self.space.shrunk(genes, fits, rng)

    def skips(self, arch: str) -> int:
        return self.space.skips(self._bare(arch))

    def with_skips(self, genes: Genes, count: int, rng: np.random.Generator, *, cheap: bool = False) -> Genes:
        return self.space.with_skips(genes, count, rng, cheap=cheap)

    def cells(self, arch: str) -> dict[str, list[tuple[str, int, int]]]:
        return self.space.cells(self._bare(arch))

    def operations(self, arch: str) -> dict[str, list[str]]:
        return self.space.operations(self._bare(arch))

    def shared_graph(self, arch: str, skeleton: Skeleton) -> Graph:
        return self.space.shared_graph(self._bare(arch), skeleton)

    def covering_archs(self) -> list[str]:
        return self.space.covering_archs()

    def covering_archs_within(self, fits: Callable[[str], bool]) -> list[str]:
        return self.space.covering_archs_within(fits)

    def _bare(self, arch: str) -> str:
        return (arch.rpartition(_SEPARATOR)[0] or arch).strip()

    def _labelled(self, bare: str) -> str:
        if self.needed_at is not None and self._means_the_same(bare, self.needed_at):
            return bare
        return bare + _SEPARATOR + self.label

    def _means_the_same(self, bare: str, skeleton: Skeleton) -> bool:
        """Whether a reader of `bare` alone would build our network, as when settings only narrow choices."""
        reader = plain_space_of(bare)
        try:
            return type(reader) is type(self.space) and all(
                reader is not None and reader.graph(bare, size) == self.space.graph(bare, size)
                for size in {skeleton, Skeleton(skeleton.classes, skeleton.image_shape)}
            )
        except Exception:  # with its default settings, a plug-in need not understand this text at all
            return False


def with_settings_in_text(space: Space, skeleton: Skeleton) -> Space:
    """`space`, or a stand-in whose texts are enough to build its networks in any process."""
    if type(space).__module__.startswith("robustnas."):  # our texts say everything
        return space
    if plain_space_of(space.decode(space.smallest())) == space:
        return space
    return Configured(space=space, label=_label(space), needed_at=skeleton)


def _label(space: Space) -> str:
    """`name:key=value`, or `name{JSON}` for settings that the short form cannot hold."""
    name, changed = SPACES.name(space), space.model_dump(mode="json", exclude_defaults=True, fallback=repr)
    short = ":".join([name, *(f"{key}={value}" for key, value in changed.items())])
    for label in (short, name + json.dumps(changed).replace("@", r"\u0040")):
        with contextlib.suppress(UsageError):
            if _SEPARATOR not in label and label == label.strip() and _read_label(label) == space:
                return label
    raise UsageError(f"The settings of the space {name!r} cannot be saved. Use numbers, texts and lists.")


def _read_label(label: str) -> Space:
    name, brace, rest = label.partition("{")
    if not brace or ":" in name:
        return SPACES.create(label)
    try:
        values = json.loads(brace + rest)
    except (ValueError, RecursionError):
        raise UsageError(f"Cannot read the settings in {excerpt(label)}: they are not JSON.") from None
    return SPACES.create(name, **values)


def labelled_space_of(arch: str) -> Space | None:
    """The space that the end of `arch` names, with its settings."""
    _, separator, label = arch.rpartition(_SEPARATOR)
    if not separator:
        return None
    name = label.replace("{", ":").partition(":")[0].strip()
    if fold_name(name) not in map(fold_name, SPACES.names()):
        raise UsageError(
            f"{excerpt(arch)} is of the space {excerpt(name)}, which is not registered. Import the code "
            "that defines it, or give its file as --plugin."
        )
    return _configured(SPACES.lookup(name), label.strip())


@functools.lru_cache(maxsize=64)
def _configured(kind: type[Space], label: str) -> Space:
    """`kind` is part of the key, because a notebook may define it again."""
    space = _read_label(label)
    return Configured(space=space, label=_label(space))


def plain_space_of(arch: str) -> Space | None:
    """The first space that recognises `arch` with its default settings."""
    spaces = (_default_space(SPACES.lookup(name)) for name in SPACES.names())
    return next((space for space in spaces if space is not None and space.recognises(arch)), None)


@functools.cache
def _default_space(kind: type[Space]) -> Space | None:
    """None if it has required settings. Its texts then always carry them."""
    required = any(field.is_required() for field in kind.model_fields.values())
    return None if required else kind()
