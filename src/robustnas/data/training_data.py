"""Loading data for weights that are already trained: at their size, and without testing on what they saw."""

from dataclasses import replace

from robustnas.core.notices import collecting, warn
from robustnas.core.resizing import Resizing
from robustnas.data.dataset import ROLES, Dataset
from robustnas.data.evaluation import own_data, unseen
from robustnas.data.loading import load_data, reported, source_for_models, split_as_trained
from robustnas.data.provenance import DataRecord
from robustnas.data.reader import Data
from robustnas.data.reading import Reading, parse_size
from robustnas.networks.graph import Shape


def data_for(
    data: Data | None,
    record: DataRecord | None,
    shape: Shape | None,
    resizing: Resizing,
    image_size: int | str | None = None,
    reader: str | None = None,
) -> Dataset:
    """All three splits of `data`, which is by default the one that `record` names."""
    data = own_data([record] if record else []) if data is None else data
    size, channels = parse_size(image_size or (shape and shape[1:])), shape and shape[0]
    if record is None:
        return load_data(data, image_size=size, image_channels=channels, resizing=resizing, reader=reader)
    with collecting(forward=False) as notices:
        if isinstance(data, Dataset):
            dataset = load_data(data, reader=reader)
            dataset = (
                split_as_trained(dataset, record.train_fingerprint) if record.train_fingerprint else dataset
            )
            warn(*dataset.warnings)
        else:
            reading = Reading(size=size, channels=channels, resizing=resizing)
            found, source, _ = source_for_models(data, reading, [record], reader, guess=False)
            dataset = found.dataset(source, record.split_seed, ROLES)
        if not (record.trained or dataset.train.fingerprint() == record.train_fingerprint):
            warn(
                "These weights have no record of their training images. If any of them is a test image here, "
                "the figures are too high."
            )
        if dataset.scale != record.scale:
            warn(
                f"The weights were trained on pixels scaled from {record.scale or (0, 255)}, but these are "
                f"scaled from {dataset.scale or (0, 255)}."
            )
        test, left_out = unseen(dataset.test, dataset, [record])
    if left_out:
        dataset = replace(dataset, test=test, left_out=dataset.left_out + left_out)
    return reported(dataset, notices.warnings, {} if isinstance(data, Dataset) else dataset.splits)
