"""Showing how a data set is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.core.files import write_atomically
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.data.summary import Overview
from robustnas.reports.samples import sample_sheet


@dataclass(frozen=True)
class DataSummary(Overview, Result):
    skipped: list[str]
    """Each file that was not used, with the cause."""
    sheet: Path | None

    def records(self) -> list[dict[str, Any]]:
        """A row for each class, with its images in each split."""
        return [
            {"class": name, **{split: counts[label] for split, counts in self.counts.items()}}
            for label, name in enumerate(self.classes)
        ]


def summarise_data(dataset: Dataset, sheet: Path | None) -> DataSummary:
    if sheet:
        write_atomically(sheet, sample_sheet(dataset.train, dataset.classes, sheet.suffix.lower()[1:]))
    overview = vars(Overview.of(dataset, dataset.splits))
    return DataSummary(**overview, skipped=dataset.skipped, warnings=dataset.warnings, sheet=sheet)
