"""The options of `data`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options.base import option
from robustnas.options.groups import DEFAULT_DATA, DataSource

if TYPE_CHECKING:
    from robustnas.data.loading import Data


class DataOptions(DataSource):
    """Show how a data set is read: its layout, its classes by split, and whatever may mislead."""

    command, function = "data", "describe_data"
    examples = ("photos --sheet samples.png", "labels.csv:label=breed")

    data: Data = option(default=DEFAULT_DATA, kw_only=False, argument=True)
    sheet: str | Path | None = option(
        "Save training pictures of each class, as the model sees them, in this .png, .pdf or .svg file.",
        default=None,
        metavar="FILE",
    )
