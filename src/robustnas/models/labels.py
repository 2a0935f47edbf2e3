"""Which class each output of a model stands for, and a data set's labels in that order."""

import re
from dataclasses import replace

import numpy as np

from robustnas.core.errors import UsageError, format_list
from robustnas.core.notices import note
from robustnas.data.classes import match_classes
from robustnas.data.dataset import Dataset, Split
from robustnas.models.model import Model

_WORDNET_ID = re.compile(r"n\d{8}")


def labelling(model: Model, dataset: Dataset) -> tuple[Split, list[str]]:
    """The test images with labels numbered as the model numbers its classes, and the names in that order."""
    own, theirs = model.classes, dataset.classes
    if own is None or (len(own) == len(theirs) and _are_positions(own) and not _are_positions(theirs)):
        _check_order_is_plain(dataset)
        order = format_list((f"{index} = {name}" for index, name in enumerate(theirs)), 12)
        note(f"The model names no classes, so its outputs are read as {order}. --classes sets the order.")
        return dataset.test, theirs
    outputs, names = output_of_each_class(own, theirs, dataset.name)
    if not model.normalises:
        note(f"The model's classes are, in order: {format_list(own, 12)}.")
    return replace(dataset.test, labels=np.array(outputs)[dataset.test.labels]), names


def output_of_each_class(own: list[str], theirs: list[str], data_name: str) -> tuple[list[int], list[str]]:
    """The output of a model with the classes `own` for each of the data's, and the names of all its outputs.

    Classes are matched by name. Where one side only numbers them, they are matched by position.
    """
    outputs = _outputs_of(theirs, own)
    known = [output for output in outputs if output is not None]
    if len(set(known)) == len(theirs):
        return known, own
    if len(own) == len(theirs) and (_are_positions(own) or _are_positions(theirs)):
        note(f"The classes of {data_name} ({format_list(theirs)}) are taken to be in the model's order.")
        return list(range(len(own))), theirs if _are_positions(own) else own
    unknown = [name for name, output in zip(theirs, outputs, strict=True) if output is None]
    raise UsageError(
        f"The model's classes are {format_list(own)}, but {data_name} has "
        f"{format_list(unknown or theirs)}. Give the data that it was trained for with --data, or each "
        "output's name in the data with --classes."
    )


def _outputs_of(names: list[str], own: list[str]) -> list[int | None]:
    """ImageNet's names list synonyms, as in "tabby, tabby cat". One that is a single class's will do."""
    synonyms: dict[str, set[int]] = {}
    for output, name in enumerate(own):
        for word in name.split(","):
            synonyms.setdefault(_plain(word), set()).add(output)
    found = match_classes(names, own)
    for index, name in enumerate(names):
        if found[index] is None and len(outputs := synonyms.get(_plain(name), set())) == 1:
            (found[index],) = outputs
    return found


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")


def _are_positions(names: list[str]) -> bool:
    """Whether the names say nothing but their order, as 0, 1, 2 and ImageNet's sorted folders do."""
    return names == [str(index) for index in range(len(names))] or all(map(_WORDNET_ID.fullmatch, names))


def _check_order_is_plain(dataset: Dataset) -> None:
    """Arrays carry their own order. Names were sorted by the training tool, and tools differ in that."""
    if not dataset.orders_classes and sorted(dataset.classes) != dataset.classes:
        raise UsageError(
            f"The model does not name its outputs, and the classes of {dataset.name} may be in either order: "
            f"{format_list(dataset.classes, 8)}, or as torchvision's ImageFolder sorts them, "
            f"{format_list(sorted(dataset.classes), 8)}. Give the right one with --classes, as a file or "
            "with commas."
        )
