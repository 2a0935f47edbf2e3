"""How data is to be read: what the caller needs, and what the user chose where it was ambiguous."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from robustnas.core import limits
from robustnas.core.errors import UsageError, check_range, excerpt
from robustnas.core.notices import warn
from robustnas.core.resizing import STRETCH, Resizing
from robustnas.core.settings import Amount, Settings, parse_pairs
from robustnas.data.classes import printable
from robustnas.data.images import Decoder, Header
from robustnas.data.scales import Scale, covering_scale

_SETTING = re.compile(r":(?=[\w-]+=)")


class Choices(Settings):
    """The settings that may follow a path, as in `photos:layout=classes`."""

    layout: Literal["folders", "labels", "classes", "splits", "inner", "names"] | None = None
    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    encoding: str | None = None
    combinations: Literal["classes"] | None = None
    channels: Literal["first", "last"] | None = None
    scale: Annotated[Amount, Field(gt=0)] | None = None


def split_choices(data: str) -> tuple[str, str, Choices]:
    """DATA's name or path, the text of its settings, and those settings."""
    found = _SETTING.search(data)
    if found is None or Path(data).expanduser().exists():
        return data, "", Choices()
    choices = Choices.checked(parse_pairs(_SETTING.split(data[found.end() :]), data), "the data")
    return data[: found.start()], data[found.start() :], choices


@dataclass(frozen=True)
class Reading:
    """One reading of a data set. Whatever is None follows the data. Readers add to `omitted`."""

    name: str = ""
    """DATA as it was typed, without its settings."""
    choices: Choices = field(default_factory=Choices)
    size: tuple[int, int] | None = None
    channels: int | None = None
    scale: Scale | None = None
    resizing: Resizing = STRETCH
    keeps_size: bool = False
    """Without `size`, the images are not resized, since nobody knows what size the model takes."""
    decoder: type[Decoder] = Decoder
    test_only: bool = False
    """Where there is a test split, the others are not needed."""
    keep_labels: bool = False
    """Numbers are somebody's class indices, so that unused ones must stay."""
    omitted: dict[str, str] = field(default_factory=dict)
    """Why each file that is not used is left out."""
    skipped: list[str] = field(default_factory=list)
    """Those that are faulty, each with its cause."""

    def skip(self, path: str, cause: str) -> None:
        self.omitted[path] = cause
        self.skipped.append(printable(f"{path}: {cause}"))

    def omit(self, paths: Sequence[str], reason: str, remedy: str = "") -> None:
        """`reason` is said of one file."""
        if paths:
            self.omitted.update(dict.fromkeys(paths, reason))
            count = f"{len(paths):,} {'image' if len(paths) == 1 else 'images'}, such as {paths[0]}"
            warn(f"Left out {count}: {reason}. {remedy}".strip())

    def option(self, setting: str) -> str:
        """What to type to settle an ambiguity."""
        return f"--data '{self.name}:{setting}'"

    def scale_or(self, found: Scale) -> Scale:
        """The user's scale, or else the model's, or else the one that was `found` in the data."""
        return (0.0, self.choices.scale) if self.choices.scale else self.scale or found

    def scale_of(self, deep: Sequence[Header]) -> Scale | None:
        """The one scale of a set that holds these deep images."""
        if not deep:
            return None
        low, high = min(each.low for each in deep), max(each.high for each in deep)
        scale = self.scale_or(covering_scale(low, high, whole=all(each.whole for each in deep)))
        self.warn_if_clipped(low, high, scale)
        return scale

    def warn_if_clipped(self, low: float, high: float, scale: Scale) -> None:
        margin = (scale[1] - scale[0]) / 100
        if low < scale[0] - margin or high > scale[1] + margin:
            warn(
                f"Pixels run from {low:g} to {high:g}, and are clipped to the scale of "
                f"{scale[0]:g} to {scale[1]:g}."
            )


def parse_size(size: int | str | tuple[int, int] | None) -> tuple[int, int] | None:
    """Height and width from 64, "64" or "48x64"."""
    if size is None:
        return None
    parts = size if isinstance(size, tuple) else str(size).lower().replace("×", "x").split("x")
    if len(parts) > 2 or not all(str(part).strip().isdecimal() for part in parts):
        raise UsageError(f"Write the image size as 64 or as HEIGHTxWIDTH, not {excerpt(size)}.")
    for part in parts:
        check_range("The image size", int(part), 1, limits.IMAGE_SIDE)
    return int(parts[0]), int(parts[-1])
