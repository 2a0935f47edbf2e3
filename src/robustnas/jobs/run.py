"""The whole job: find a network, train it, attack it, save it and report."""

import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustnas.attacks.base import Attack
from robustnas.attacks.evaluation import Evaluation
from robustnas.attacks.suites import SUITES
from robustnas.core.files import replacing, write_atomically
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.data.loading import load_data
from robustnas.evaluation.streaming import draw_examples, evaluate_split, weights_digest
from robustnas.execution.resources import Resources
from robustnas.jobs.former_folder import former_folder
from robustnas.jobs.report import report
from robustnas.jobs.search import search
from robustnas.jobs.train import train
from robustnas.methods.auto.plan import CURVE_IMAGES, Plan
from robustnas.methods.base import Task
from robustnas.methods.baseline import Baseline, train_baseline
from robustnas.methods.catalogue import METHODS, method_name
from robustnas.methods.judging import curve_attacks, suite_attacks
from robustnas.options.base import job
from robustnas.options.groups import ImageCount, NetworkSize
from robustnas.options.run import RunOptions
from robustnas.presets import choose_preset
from robustnas.runs.folder import EXAMPLES, MODEL, REPORT, default_folder, open_run
from robustnas.runs.journal import Journal
from robustnas.searching.limits import Latency, LatencyMeter
from robustnas.searching.results import Candidate, SearchResult
from robustnas.spaces.base import Skeleton
from robustnas.spaces.saved import read_model
from robustnas.training.objectives import final_attacks
from robustnas.training.recipes import Recipe

_CURVE, _SUITE = "curve.jsonl", "suite.jsonl"


@dataclass(frozen=True)
class RunResult(Result):
    """What `run` delivered. `export`, `evaluate_saved` and `load` take its `model` or its `out`."""

    arch: str
    params: int
    macs: int
    skeleton: Skeleton
    model: Path
    accuracy: dict[str, float | None]
    """On the test images. It always has `clean` and `pgd-linf`, which is PGD-20 at `eps`."""
    eps: float
    evaluation: Evaluation | None
    suite: Evaluation | None
    curve: Evaluation
    """PGD-20 at several radii, on the first test images."""
    search: SearchResult
    refinement: list[list[Candidate]]
    warnings: list[str]
    out: Path
    report: Path
    method: str = "proxy"
    choice: str = ""
    """How the network was chosen, in words."""
    plan: Plan | None = None
    classes: list[str] = field(default_factory=list)
    """In the order of the model's outputs."""
    class_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By split, then by class."""
    latency_ms: float | None = None
    """For one image in plain PyTorch. `latency` names the device and the threads."""
    latency: Latency | None = None
    training_path: str = ""
    training_seconds: float = 0.0
    images_seen: int = 0
    baseline: Baseline | None = None


@job(RunOptions)
def run(options: RunOptions) -> RunResult:
    """From images to a trained, attacked and saved model, with a report.

    Without `out`, the folder is named after the settings, so that a repeat resumes it.

    Returns:
        The model's path, its accuracy on the test images, and how it was chosen.

    Example:
        >>> result = robustnas.run(data="photos", minutes=2, max_params=64_000)
        >>> result.accuracy["pgd-linf"], robustnas.export(result, "model.onnx")
    """
    started, name = time.monotonic(), method_name(options)
    method, preset = METHODS[name], choose_preset(options.preset)
    resources, suite = Resources(options.device, options.workers), options.suite or method.suite
    if suite:
        SUITES.create(suite)
    dataset = load_data(options.data, image_size=options.image_size, out=options.out)
    task = Task(method, options, preset, dataset, suite, started, search, train)
    procedure = method.procedure(task)
    resolved = {"method": name, "suite": suite, "data": dataset.identity()}
    settings = options.identity(procedure.settings() | resolved | options.values(ImageCount, NetworkSize))
    stem = Path(dataset.name).resolve().stem
    if options.out is None and (former := former_folder(stem, settings, dataset)):
        repeated: dict[str, Any] = options.values() | {"out": former}
        return run(**repeated)
    out = Path(options.out or default_folder(stem, settings))
    with open_run(out, "run", settings) as folder:
        found = procedure.carry_out(out)
        trained, recipe = found.trained, procedure.recipe
        assert trained.evaluation is not None
        _deliver(trained.model, out)
        with resources.here() as device:
            curve, wider = _attack_further(task, recipe, trained.evaluation.images, found.plan, out, device)
            latency = found.search.latency or LatencyMeter(out, device).timing(trained.arch, trained.skeleton)
        baseline = train_baseline(task, found, recipe, out) if options.baseline else None
        warnings = found.warnings + trained.warnings + (wider.warnings if wider else [])
        result = RunResult(
            *(trained.arch, trained.params, trained.macs, trained.skeleton, out / MODEL),
            accuracy=(wider.accuracy if wider else {}) | trained.accuracy,
            eps=recipe.eps,
            evaluation=trained.evaluation,
            suite=wider,
            curve=curve,
            search=found.search,
            refinement=found.refinement,
            warnings=list(dict.fromkeys(warnings)),
            out=out,
            report=out / REPORT,
            method=name,
            choice=found.choice,
            plan=found.plan,
            classes=dataset.classes,
            class_counts=_class_counts(dataset),
            latency_ms=latency.ms,
            latency=Latency(latency.ms, latency.device, latency.threads, options.max_latency_ms),
            training_path=trained.training_path,
            training_seconds=trained.training_seconds,
            images_seen=trained.images_seen,
            baseline=baseline,
        )
        folder.save_result(result)
        report(out)
    return result


def _deliver(model: Path, out: Path) -> None:
    """Copy the model to the top of the folder. Whatever was measured on another one there is dropped."""
    if (out / MODEL).exists() and (out / MODEL).read_bytes() == model.read_bytes():
        return
    for name in (_CURVE, _SUITE):
        Journal(out, name).set_aside()
    with replacing(out / MODEL) as scratch:
        shutil.copyfile(model, scratch)


def _attack_further(
    task: Task, recipe: Recipe, images: int, plan: Plan | None, out: Path, device: torch.device
) -> tuple[Evaluation, Evaluation | None]:
    """The accuracy-against-ε curve, the suite if one was asked for, and the example pictures."""
    model, test = read_model(out / MODEL)[0].to(device), task.dataset.test.subset(slice(images))
    classes, seed, source = task.dataset.classes, task.options.seed, weights_digest(model)

    def measured(attacks: dict[str, Attack], count: int, name: str) -> Evaluation:
        split, journal = test.subset(slice(count)), Journal(out, name, source=source)
        return evaluate_split(
            model, split, attacks, device, seed, journal, classes=classes, trained_here=True
        )

    curve = measured(curve_attacks(recipe.eps), plan.curve_images if plan else CURVE_IMAGES, _CURVE)
    suite = suite_attacks(task, recipe)
    wider = measured(suite, images, _SUITE) if suite else None
    write_atomically(
        out / EXAMPLES, draw_examples(model, test, suite or final_attacks(recipe), classes, device, seed)
    )
    return curve, wider


def _class_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    size = len(dataset.classes)
    return {
        name: dict(zip(dataset.classes, np.bincount(split.labels, minlength=size).tolist(), strict=True))
        for name, split in splits.items()
    }
