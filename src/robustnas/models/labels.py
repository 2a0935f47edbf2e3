"""Which class each output of a model stands for, and a data set's labels in that order."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.core.notices import note, warn
from robustnas.core.sheets import read_text
from robustnas.data.classes import match_classes
from robustnas.data.dataset import Dataset, Split
from robustnas.models.architectures import is_path
from robustnas.models.model import Model

ClassNames = str | Path | Sequence[str] | Mapping[str, int]
"""A file of names, the names themselves, or torchvision's `class_to_idx`."""

_WORDNET_ID = re.compile(r"n\d{8}")
_NUMBERED_LINE = re.compile(r"(\d+)\s*[\s:,;]\s*(\S.*)")


def read_class_names(given: ClassNames) -> list[str]:
    """The name of each output, in order."""
    content: object = given
    if isinstance(given, str | Path):
        if not is_path(given) and "," not in str(given):
            raise UsageError(f"There is no file {given}. Give --classes a file with one class name a line.")
        content = _file_content(Path(given)) if is_path(given) else str(given).split(",")
    if isinstance(content, Mapping):
        content = _by_index(content, given)
    names = [str(name).strip() for name in content] if isinstance(content, Sequence) else []
    if len(names) < 2 or not all(names):
        raise UsageError(f"--classes {excerpt(given)} must give every output a name, one a line, in order.")
    return names


def _file_content(path: Path) -> object:
    text = read_text(path).strip()
    if path.suffix.lower() == ".json" or text.startswith(("[", "{")):
        try:
            content = json.loads(text)
        except ValueError as error:
            raise UsageError(f"{path} is not valid JSON ({error}). Or give one class name a line.") from None
        return content.get("id2label", content) if isinstance(content, dict) else content
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    numbered = [found for line in lines if (found := _NUMBERED_LINE.fullmatch(line))]
    if len(numbered) == len(lines) and sorted(int(each[1]) for each in numbered) == list(range(len(lines))):
        return {each[1]: each[2] for each in numbered}
    return lines[0].split(",") if len(lines) == 1 else lines


def _by_index(mapping: Mapping[object, object], given: object) -> list[object]:
    """From name to index, or from index to name."""
    if all(isinstance(value, int) for value in mapping.values()):
        mapping = {index: name for name, index in mapping.items()}
    named = {str(index): name for index, name in mapping.items()}
    if set(named) != {str(index) for index in range(len(named))}:
        raise UsageError(f"In --classes {excerpt(given)}, the outputs must be numbered from 0, each once.")
    return [named[str(index)] for index in range(len(named))]


def labelling(model: Model, dataset: Dataset) -> tuple[Split, list[str]]:
    """The test images with labels numbered as the model numbers its classes, and the names in that order.

    Classes are matched by name. Where that cannot be done, it says which order is assumed.
    """
    own, theirs = model.classes, dataset.classes
    order = format_list((f"{index} = {name}" for index, name in enumerate(theirs)), 12)
    if own is None:
        note(f"The model names no classes, so its outputs are read as {order}. --classes sets the order.")
        warn(*_order_warnings(dataset))
        return dataset.test, theirs
    outputs = _outputs_of(theirs, own)
    if None not in outputs and len(set(outputs)) == len(outputs):
        if not model.normalises:
            note(f"The model's classes are, in order: {format_list(own, 12)}.")
        return replace(dataset.test, labels=np.array(outputs)[dataset.test.labels]), own
    if len(own) == len(theirs) and (_are_positions(own) or _are_positions(theirs)):
        warn(
            f"The model's classes ({format_list(own)}) are matched to those of {dataset.name} "
            f"({format_list(theirs)}) by position, as their names differ. If that is wrong, give --classes."
        )
        return dataset.test, theirs if _are_positions(own) else own
    unknown = [name for name, output in zip(theirs, outputs, strict=True) if output is None]
    raise UsageError(
        f"The model's classes are {format_list(own)}, but {dataset.name} has "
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


def _order_warnings(dataset: Dataset) -> list[str]:
    """Only folders are at risk: arrays and label files of numbers carry their own order."""
    if sorted(dataset.classes) == dataset.classes or "a folder" not in dataset.layout:
        return []
    return [
        "torchvision's ImageFolder would order these classes as "
        f"{format_list(sorted(dataset.classes), 8)}, not "
        f"as {format_list(dataset.classes, 8)}. If the model was trained with it, these figures are "
        "wrong: list the classes in its order in a file, and give that as --classes."
    ]
