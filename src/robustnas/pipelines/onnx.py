"""Measuring ONNX files. They have no gradients, so gradient attacks are transferred from their source."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from robustnas.attacks.base import Attack, Clean
from robustnas.core.errors import UsageError, format_list
from robustnas.core.isolation import evaluating
from robustnas.core.notices import warn
from robustnas.core.output_files import record_of
from robustnas.core.progress import log
from robustnas.data.dataset import Dataset
from robustnas.evaluation.result import Evaluation
from robustnas.evaluation.streaming import evaluate_split
from robustnas.models.exported import size_on_disk
from robustnas.models.labels import labelling
from robustnas.models.latency import onnx_latency_ms
from robustnas.models.model import Model, read_model_file
from robustnas.models.onnx_files import read_onnx, write_int8
from robustnas.networks.logits import Adapter

TRANSFERRED = " (transferred)"
WITH_SOURCE = ("clean", "square:queries=1000", "pgd-linf", "multi-targeted")
WITHOUT_SOURCE = ("clean", "square:queries=1000", "block-flip")
_CALIBRATION_IMAGES, _CALIBRATION_BATCH = 256, 16
_LARGEST_LOSS = 0.02


def linked_source(export: Path, link: Mapping[str, str] | None) -> Path | None:
    """The model that `export` was made from, if it is still there and unchanged. Opening it runs no code."""
    if not link or not (place := record_of(export).get("source") or link.get("path")):
        return None
    path = Path(os.path.normpath(export.resolve().parent / place))
    try:
        if path.suffix == ".safetensors" and read_model_file(path).identity()["weights"] == link["weights"]:
            return path
    except UsageError:
        pass
    log.info("%s was exported from %s, which is gone or has changed.", export, path)
    return None


def attacks_for_onnx(chosen: dict[str, Attack], has_source: bool, *, are_typed: bool) -> dict[str, Attack]:
    """Attacks keep their names as typed. Where the names are ours, they say which are transferred."""
    if not has_source and (needy := [name for name, attack in chosen.items() if attack.needs_gradient]):
        raise UsageError(
            f"An ONNX file has no gradients for {format_list(needy)}. Give the model that it was exported "
            "from as --source, to transfer them from it, or use --attacks clean,block-flip."
        )
    return {
        name + TRANSFERRED if attack.needs_gradient and not are_typed else name: attack
        for name, attack in chosen.items()
    }


def labelled(result: Evaluation, attacks: Mapping[str, Attack], source: str | None) -> Evaluation:
    """`result`, saying of each figure how it was made."""
    transferred = [name for name, attack in attacks.items() if attack.needs_gradient]
    direct = [name for name in attacks if name not in transferred and name != "clean"]
    notes, budgets, settings = [], dict(result.budgets), dict(result.settings)
    if direct:
        notes.append(f"Black-box, from the ONNX file's own logits in onnxruntime: {format_list(direct)}.")
    for name in transferred:
        settings[name] = settings[name] | {"transferred_from": source}
        if not name.endswith(TRANSFERRED):
            budgets[name] = (budgets[name] + TRANSFERRED).strip()
    if transferred:
        names = format_list(name.removesuffix(TRANSFERRED) for name in transferred)
        notes.append(f"Transferred, that is made on {source} and tested on the ONNX file: {names}.")
    if source is None:
        notes.append("To add attacks transferred from the model that was exported, give it as --source.")
    return replace(result, notes=[*result.notes, *notes], budgets=budgets, settings=settings)


def check_source(exported: nn.Module, source: nn.Module, images: Tensor) -> None:
    with torch.no_grad(), evaluating(source):
        agreement = float(
            (exported(images).argmax(dim=1) == Adapter(source)(images).argmax(dim=1)).float().mean()
        )
    if agreement < 0.75:
        raise UsageError(
            f"The ONNX file and its source agree on only {agreement:.0%} of a sample of the images, so "
            "attacks would not transfer. Give the model that was exported as --source, with its --mean "
            "and --std."
        )


@dataclass(frozen=True)
class FileFigures:
    size_bytes: int
    latency_ms: float
    accuracy: dict[str, float | None]
    intervals: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Quantisation:
    before: FileFigures
    """Of the float file."""
    after: FileFigures
    images: int
    calibration_images: int
    radius: str


def quantise(
    model: Model, float_file: Path, path: Path, dataset: Dataset, images: int, attack: Attack
) -> Quantisation:
    """Write the int8 file, and measure both on the same test images. `attack` is made on `model`."""
    attacks = {"clean": Clean(), f"pgd-linf{TRANSFERRED}": attack}
    test, classes = labelling(model, dataset)
    test = test.limited(images)
    calibration = dataset.train.sample(_CALIBRATION_IMAGES, seed=0)
    write_int8(float_file, path, (batch for batch, _ in calibration.batches(_CALIBRATION_BATCH)))
    results, figures = [], []
    for file in (float_file, path):
        module, cpu = read_onnx(file)[0], torch.device("cpu")
        results.append(
            result := evaluate_split(module, test, attacks, cpu, 0, classes=classes, source=model.module)
        )
        latency = onnx_latency_ms(file, test.image_shape)
        figures.append(FileFigures(size_on_disk(file), latency, result.accuracy, result.intervals))
    before, after = (result.survived("clean") for result in results)
    if (loss := before.mean() - after.mean()) > _LARGEST_LOSS:
        warn(f"Quantisation cost {100 * loss:.1f} points of clean accuracy. Consider the float file.")
    radius = results[0].budgets[f"pgd-linf{TRANSFERRED}"]
    warn(*results[0].warnings)
    return Quantisation(figures[0], figures[1], len(test), len(calibration), radius)
