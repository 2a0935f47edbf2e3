"""What `compare` takes: `[NAME=]ARCH[:cells=N][:channels=N]`, each with a name and a size of its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robustnas.core.errors import UsageError, excerpt, some
from robustnas.core.settings import parse_pairs
from robustnas.models.architectures import is_path
from robustnas.models.starting import Anything, StartingPoint, starting_point
from robustnas.runs.folder import MANIFEST
from robustnas.spaces.catalogue import check_sizes

Entrants = Sequence[Anything] | Mapping[str, Anything]
# A name holds nothing that can come before an = in an architecture's text or a path.
_NAMED = re.compile(r"((?:[^=:|/\\()]|\([^=()]*\))+)=(.+)", re.DOTALL)
_SIZED = re.compile(r"(.+?)((?::(?:cells|channels)=[^:]*)+)", re.DOTALL)


@dataclass(frozen=True)
class Entrant:
    name: str
    start: StartingPoint
    stated: Mapping[str, int]
    """The sizes that were written after it."""
    brings_size: bool
    """Whether it is an earlier result, whose size is the one that its limits were checked at."""

    @property
    def is_architecture(self) -> bool:
        return self.start.origin == "architecture" and not self.start.pretrained

    def sized(self, cells: int | None, channels: int | None) -> "Entrant":
        """At these sizes, but for any that it states itself."""
        wanted = self.stated.get("cells", cells), self.stated.get("channels", channels)
        own_cells, own_channels = self.start.size
        size = own_cells if wanted[0] is None else wanted[0], own_channels if wanted[1] is None else wanted[1]
        return replace(self, start=replace(self.start, size=size))


def read_entrants(archs: Entrants) -> list[Entrant]:
    if not isinstance(archs, Sequence | Mapping) or isinstance(archs, str):
        raise UsageError("Give the architectures as a list, even if there is only one.")
    if not archs:
        raise UsageError("Give at least one architecture.")
    pairs = archs.items() if isinstance(archs, Mapping) else map(_split_name, archs)
    entrants: list[Entrant] = []
    for name, arch in pairs:
        entrant, number = _entrant(name, arch), 1
        unique = entrant.name
        while any(unique == other.name for other in entrants):
            number += 1
            unique = f"{entrant.name} ({number})"
        entrants.append(replace(entrant, name=unique))
    return entrants


def _split_name(arch: Anything) -> tuple[str | None, Anything]:
    if isinstance(arch, str) and not is_path(arch) and (named := _NAMED.fullmatch(arch)):
        return named[1].strip(), named[2].strip()
    return None, arch


def _entrant(name: str | None, given: Anything) -> Entrant:
    arch, stated = given, {}
    if isinstance(given, str) and not is_path(given) and (sized := _SIZED.fullmatch(given)):
        arch = sized[1]
        for key, value in parse_pairs(sized[2].split(":")[1:], given).items():
            if not value.isdecimal():
                raise UsageError(f"In {excerpt(given)}, {key} must be a whole number, such as {key}=8.")
            stated[key] = int(value)
    start = starting_point(arch, cells=stated.get("cells"), channels=stated.get("channels"))
    if stated:
        check_sizes([start.name], stated.get("cells"), stated.get("channels"))
    if not isinstance(arch, str | Path):
        return Entrant(str(name or start.name), start, stated, brings_size=True)
    return Entrant(str(name or given), start, stated, start.afresh or is_path(Path(arch) / MANIFEST))


def at_sizes(
    entrants: list[Entrant], cells: int | None, channels: int | None
) -> tuple[list[Entrant], list[str]]:
    """Apply --cells and --channels, and say which entrants they leave alone.

    An earlier result keeps its own size, unless the flags can be meant for nothing else.
    """
    if cells is None and channels is None:
        return entrants, []
    architectures = [each for each in entrants if each.is_architecture]
    resized = [each for each in architectures if not each.brings_size] or architectures
    if not resized:
        raise UsageError("These models have sizes of their own. Leave out --cells and --channels.")
    warnings = check_sizes([each.start.name for each in resized], cells, channels)
    names = {each.name for each in resized}
    kept = [
        each.name
        for each in entrants
        if each.name not in names and each.sized(cells, channels).start.size != each.start.size
    ]
    if kept:
        warnings.append(
            f"--cells and --channels do not apply to {some(kept)}, whose own size is kept. "
            "To resize a search's network, write it as DIR:cells=N:channels=N."
        )
    return [each.sized(cells, channels) if each.name in names else each for each in entrants], warnings
