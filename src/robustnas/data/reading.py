"""How data is to be read: what the caller needs, and what the user chose where it was ambiguous."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from robustnas.core import limits
from robustnas.core.errors import UsageError, check_range, excerpt
from robustnas.core.settings import Amount, Settings, parse_pairs
from robustnas.data.scales import Scale

_TRAILING_SETTINGS = re.compile(r"(:[\w-]+=[^:]*)+$")


class Choices(Settings):
    """The settings that may follow a path, as in `photos:layout=classes`."""

    layout: Literal["folders", "labels", "classes", "splits", "inner", "names"] | None = None
    path: str | None = None
    label: str | None = None
    split: str | None = None
    channels: Literal["first", "last"] | None = None
    scale: Annotated[Amount, Field(gt=0)] | None = None


def split_choices(data: str) -> tuple[str, str, Choices]:
    """DATA's name or path, the text of its settings, and those settings."""
    found = _TRAILING_SETTINGS.search(data)
    if found is None or Path(data).expanduser().exists():
        return data, "", Choices()
    choices = Choices.checked(parse_pairs(found[0].split(":")[1:], data), "the data")
    return data[: found.start()], found[0], choices


@dataclass(frozen=True)
class Reading:
    """One reading of a data set. Whatever is None follows the data. Readers add to the two lists."""

    name: str = ""
    """DATA as it was typed, without its settings."""
    choices: Choices = field(default_factory=Choices)
    size: tuple[int, int] | None = None
    channels: int | None = None
    scale: Scale | None = None
    cropped: bool = False
    legacy: bool = False
    """Read as release 0.1 did."""
    test_only: bool = False
    """Where there is a test split, the others are not needed."""
    keep_labels: bool = False
    """Numbers are somebody's class indices, so that unused ones must stay."""
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def option(self, setting: str) -> str:
        """What to type to settle an ambiguity."""
        return f"--data '{self.name}:{setting}'"

    def scale_or(self, found: Scale) -> Scale:
        """The user's scale, or else the model's, or else the one that was `found` in the data."""
        return (0.0, self.choices.scale) if self.choices.scale else self.scale or found

    def warn_if_clipped(self, low: float, high: float, scale: Scale) -> None:
        margin = (scale[1] - scale[0]) / 100
        if low < scale[0] - margin or high > scale[1] + margin:
            self.warnings.append(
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
