"""Picks the images on which a model is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robustnas.core.errors import UsageError, unknown
from robustnas.data import DEFAULT_DATA
from robustnas.data.checks import class_counts, uneven_classes
from robustnas.data.dataset import ROLES, Dataset, Role, Split
from robustnas.data.decoded import PictureFiles
from robustnas.data.hashing import Hashes
from robustnas.data.loading import Data, Found, can_find, read_data
from robustnas.data.provenance import DataRecord
from robustnas.data.reading import Reading, parse_size
from robustnas.data.split_names import PLAIN_ROLES
from robustnas.data.splitting import given_splits
from robustnas.data.stores import identified, joined, readable
from robustnas.data.summary import show


@dataclass(frozen=True)
class EvaluationData(Dataset):
    """`test` holds the images to evaluate, wherever they came from. The other two splits are empty."""

    split: str = "test"
    """Where they came from: train, validation, test or all."""
    left_out: int = 0
    """How many images were passed over because a model trained or validated on them."""


def load_for_evaluation(
    data: Data | None,
    records: Sequence[DataRecord] = (),
    *,
    split: str | None = None,
    images: int | None = None,
    image_size: int | str | tuple[int, int] | None = None,
    image_channels: int | None = None,
    cropped: bool = False,
    reader: str | None = None,
) -> EvaluationData:
    """The images for the models with these `records`: by default, test images that none has seen.

    Without `data`, it is the first model's own. Data that has no splits and is new to the models is used
    whole. Of image files, only the first `images` are decoded. `reader` is that of a resumed folder.
    """
    split = _split_named(split)
    data = own_data(records) if data is None else data
    if isinstance(data, Dataset):
        chosen = joined(list(data.splits.values())) if split == "all" else data.splits[_role(split)]
        chosen, left_out, warnings = _unseen(chosen, records, split or "test", images)
        return _result(replace(data, warnings=warnings), chosen, split or "test", left_out)
    reading = Reading(
        size=parse_size(image_size),
        channels=image_channels,
        scale=next((record.scale for record in records if record.scale), None),
        cropped=cropped,
        test_only=split in (None, "test"),
        keep_labels=not records,
    )
    found = _as_of_old(data, reading, records, reader == "1") or read_data(
        data, reading, records[0].split_seed if records else 0
    )
    chosen, name, layout = _chosen(found, records, split)
    chosen, left_out, warnings = _unseen(chosen, records, split or "test", images)
    warnings += uneven_classes(class_counts(chosen, found.source.classes), chosen, found.source.classes)
    result = _result(found.holding(dict.fromkeys(ROLES, chosen), layout, warnings), chosen, name, left_out)
    show(result, {name: chosen})
    return replace(result, test=replace(chosen, legacy=reader == "1"))


def _split_named(split: str | None) -> str | None:
    if split is None or split.lower() == "all":
        return split and "all"
    if split.lower() not in PLAIN_ROLES:
        raise unknown("split", split, [*ROLES, "all"])
    return PLAIN_ROLES[split.lower()]


def _role(split: str | None) -> Role:
    return PLAIN_ROLES[split or "test"]


def own_data(records: Sequence[DataRecord]) -> str:
    """The data that the first model was trained on."""
    if not records:
        return DEFAULT_DATA
    record = records[0]
    places = [place for place in (record.location, record.name) if place]
    if found := next(filter(can_find, places), None):
        return found
    if places:
        raise UsageError(f"The model was trained on {places[0]}, which is no longer there. Give --data.")
    if record.trained:
        raise UsageError("The model was trained on data that was given in memory. Give its data, or --data.")
    return DEFAULT_DATA


def _as_of_old(data: Data, reading: Reading, records: Sequence[DataRecord], old_out: bool) -> Found | None:
    """The data as release 0.1 read and split it, if that is how a model or the output folder knows it."""
    record = next((record for record in records if record.legacy), None)
    if not isinstance(data, str | Path) or (record is None and not old_out):
        return None
    try:
        found = read_data(data, replace(reading, legacy=True, warnings=[], skipped=[]), 0)
        if old_out or record is None:
            return found
        if record.trained:
            return found if found.origin.data == record.location else None
        if "test" in given_splits(found.source):
            return found
        train = found.cut()[0]["train"]
    except UsageError:  # that release could not read it, so it is not what the model trained on
        return None
    if record.train_fingerprint and train.matches(record.train_fingerprint):
        return found
    unsure = "This model is of an earlier release, which did not record its training images. "
    if record.train_fingerprint is None:
        found.reading.warnings.append(
            f"{unsure}The data is split as that release did. If it is new to the model, give --split all."
        )
        return found
    if record.name and found.path and Path(record.name).expanduser().resolve() == found.path.resolve():
        found.reading.warnings.append(
            f"{unsure}The images changed since, so it has probably trained on many of these test "
            "images, and the figures are too high. Evaluate it on new images, or train it again."
        )
        return found
    reading.warnings.append(f"{unsure}If it trained on any of these, the figures are too high.")
    return None


def _chosen(found: Found, records: Sequence[DataRecord], split: str | None) -> tuple[Split, str, str]:
    """The images, not yet decoded; the name of their split; and the layout in words."""
    given, layout = given_splits(found.source), found.source.layout
    if split == "all":
        return joined(list(given.values())), "all", layout
    if split in (None, "test") and "test" in given:
        return given["test"], "test", layout
    if split is None and not found.reading.legacy and not _is_own(found, records):
        return given["train"], "all", f"{layout}; it has no splits, so all of it is used"
    splits, layout = found.cut(needed=())
    return splits[_role(split)], _role(split), layout


def _is_own(found: Found, records: Sequence[DataRecord]) -> bool:
    """Whether a model trained on this unsplit data, which may have been edited since."""
    there = [
        record
        for record in records
        if record.trained and (record.location == found.origin.data or record.name == found.name)
    ]
    hashes = identified(found.source.splits["train"]).hashes() if there else None
    return any(hashes is not None and np.isin(hashes, record.trained_hashes()).any() for record in there)


def _unseen(
    split: Split, records: Sequence[DataRecord], asked: str, count: int | None
) -> tuple[Split, int, list[str]]:
    """`split` decoded, and without what the models have seen unless that was `asked` for."""
    known = [record.trained_hashes() for record in records]
    if asked == "test":
        known += [record.validated_hashes() for record in records]
    seen: Hashes = np.concatenate([np.empty(0, dtype=np.uint64), *known])
    keep_seen = asked in ("train", "all")
    count = min(count, len(split)) if count and isinstance(split.store, PictureFiles) else len(split)
    reach = count
    while True:  # further on, until enough are both readable and unseen
        part = split.subset(slice(reach))
        part = identified(part) if len(seen) and not keep_seen else part
        is_seen = np.isin(part.hashes(), seen) if len(seen) and not keep_seen else np.zeros(len(part), bool)
        kept = readable(part.subset(np.flatnonzero(~is_seen)))
        if len(kept) >= count or reach >= len(split):
            break
        reach += max(count - len(kept), reach // 2)
    left_out, kept = int(is_seen.sum()), kept.subset(slice(count))
    if not len(kept):
        raise UsageError(
            f"The model trained or validated on all {left_out:,} of these images. Give other --data, or "
            "--split all to measure it on them anyway."
            if left_out
            else "None of the images to evaluate could be read. `robustnas data` names them."
        )
    warnings = []
    if left_out:
        warnings.append(f"Left out {left_out:,} images that the model trained or validated on.")
    if keep_seen and (among := int(np.isin(kept.hashes(), seen).sum())):
        warnings.append(
            f"The model trained on {among:,} of these {len(kept):,} images, so the figures are too high."
        )
    return kept, left_out, warnings


def _result(dataset: Dataset, chosen: Split, name: str, left_out: int) -> EvaluationData:
    nothing = chosen.subset(slice(0))
    whole = EvaluationData(**vars(dataset))
    return replace(whole, train=nothing, validation=nothing, test=chosen, split=name, left_out=left_out)
