"""Showing how a data set is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.files import write_atomically
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.data.loading import read_data
from robustnas.data.reading import Reading, parse_size
from robustnas.data.summary import Overview
from robustnas.options.base import job
from robustnas.options.data import DataOptions
from robustnas.reports.samples import sample_sheet


@dataclass(frozen=True)
class DataSummary(Overview, Result):
    skipped: list[str]
    """Each file that was not used, with the cause."""
    warnings: list[str]
    sheet: Path | None

    def records(self) -> list[dict[str, Any]]:
        """A row for each class, with its images in each split."""
        return [
            {"class": name, **{split: counts[label] for split, counts in self.counts.items()}}
            for label, name in enumerate(self.classes)
        ]


@job(DataOptions)
def describe_data(options: DataOptions) -> DataSummary:
    """Read a data set as every other command would, and say what was found.

    Returns:
        The `layout`, `image_shape`, `classes`, their `counts` by split, what was `skipped`, and `warnings`.

    Example:
        >>> robustnas.describe_data("photos", sheet="samples.png").counts["test"]
    """
    sheet = None if options.sheet is None else Path(options.sheet)
    if sheet and sheet.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"Give a file that ends in .png, .pdf or .svg as --sheet, not {sheet}.")
    dataset = options.data
    if not isinstance(dataset, Dataset):
        dataset = read_data(dataset, Reading(size=parse_size(options.image_size)), 0).dataset()
    if sheet:
        write_atomically(sheet, sample_sheet(dataset.train, dataset.classes, sheet.suffix.lower()[1:]))
    overview = vars(Overview.of(dataset, dataset.splits))
    return DataSummary(**overview, skipped=dataset.skipped, warnings=dataset.warnings, sheet=sheet)
