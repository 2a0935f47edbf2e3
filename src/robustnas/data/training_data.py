"""Loading data for weights that are already trained: at their size, and without testing on what they saw."""

from dataclasses import replace

from robustnas.core.progress import log
from robustnas.data.dataset import Dataset
from robustnas.data.evaluation import load_for_evaluation, own_data
from robustnas.data.loading import Data, load_data, split_as_trained
from robustnas.data.provenance import DataRecord
from robustnas.networks.graph import Shape


def data_for(
    data: Data | None,
    record: DataRecord | None,
    shape: Shape | None,
    cropped: bool,
    image_size: int | str | None = None,
    reader: str | None = None,
) -> Dataset:
    """All three splits of `data`, which is by default the one that `record` names."""
    dataset = load_data(
        own_data([record] if record else []) if data is None else data,
        image_size=image_size or (shape and shape[1:]),
        image_channels=shape and shape[0],
        split_seed=record.split_seed if record else 0,
        cropped=cropped,
        reader=reader,
    )
    if record is None:
        return dataset
    warnings = []
    if record.train_fingerprint is not None:
        dataset = split_as_trained(dataset, record.train_fingerprint)
    if not (record.trained or dataset.train.matches(record.train_fingerprint or "")):
        warnings.append(
            "These weights are of an earlier release, which did not record its training images. If any "
            "of them is a test image here, the figures are too high."
        )
    if dataset.scale != record.scale:
        warnings.append(
            f"The weights were trained on pixels scaled from {record.scale or (0, 255)}, but these are "
            f"scaled from {dataset.scale or (0, 255)}."
        )
    unseen = load_for_evaluation(dataset, [record], split="test")
    warnings += unseen.warnings
    for text in warnings:
        log.warning("%s", text)
    test = unseen.test if unseen.left_out else dataset.test
    return replace(dataset, test=test, warnings=[*dataset.warnings, *warnings])
