"""`data`: how a data set is read."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.commands.groups import DataSource
from robustnas.commands.options import command, option
from robustnas.core.errors import UsageError
from robustnas.data import DEFAULT_DATA

if TYPE_CHECKING:
    from robustnas.data.loading import Data
    from robustnas.pipelines.describe_data import DataSummary


class DataOptions(DataSource):
    """Show how a data set is read: its layout, its classes by split, and whatever may mislead."""

    command, function = "data", "describe_data"
    examples = ("photos --sheet samples.png", "labels.csv:label=breed")

    data: Data = option(default=DEFAULT_DATA, kw_only=False, argument=True)
    sheet: str | Path | None = option(
        "Save training images of each class, as the model sees them, in this .png, .pdf or .svg file.",
        default=None,
        metavar="FILE",
    )


@command(DataOptions)
def describe_data(options: DataOptions) -> DataSummary:
    """Read a data set as every other command would, and say what was found.

    Returns:
        The `layout`, `image_shape`, `classes`, their `counts` by split, what was `skipped`, and `warnings`.

    Example:
        >>> robustnas.describe_data("photos", sheet="samples.png").counts["test"]
    """
    from robustnas.data.dataset import Dataset
    from robustnas.data.loading import read_data
    from robustnas.data.reading import Reading, parse_size
    from robustnas.pipelines.describe_data import summarise_data

    sheet = None if options.sheet is None else Path(options.sheet)
    if sheet and sheet.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"Give a file that ends in .png, .pdf or .svg as --sheet, not {sheet}.")
    dataset = options.data
    if not isinstance(dataset, Dataset):
        dataset = read_data(dataset, Reading(size=parse_size(options.image_size)), 0).dataset()
    return summarise_data(dataset, sheet)
