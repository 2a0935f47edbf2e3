"""Showing how a data set is read."""

from dataclasses import replace

from robustnas.core.errors import UsageError
from robustnas.core.output_files import OutputFile
from robustnas.data.dataset import Dataset
from robustnas.data.summary import DataSummary, file_table
from robustnas.reports.samples import sample_sheet


def summarise_data(dataset: Dataset, sheet: OutputFile | None, files: OutputFile | None) -> DataSummary:
    if files:
        if dataset.inventory is None:
            raise UsageError(
                "This data set keeps no list of its files. Give its path in place of the object."
            )
        files.write(file_table(dataset.inventory, dataset.classes))
    if sheet:
        sheet.write(sample_sheet(dataset.train, dataset.classes, sheet.path.suffix.lower()[1:]))
    summary = DataSummary.of(dataset, dataset.splits)
    return replace(
        summary,
        flip=dataset.flips,
        flip_reason=dataset.flip_reason,
        sheet=sheet.path if sheet else None,
        files=files.path if files else None,
    )
