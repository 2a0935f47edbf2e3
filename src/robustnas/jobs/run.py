"""The whole job: search, train the winner, attack it, save it and report."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from robustnas.attacks.evaluation import Evaluation
from robustnas.attacks.suites import SUITES, at_radius, choose_attacks
from robustnas.core.files import replacing, write_atomically
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.data.loading import load_data
from robustnas.evaluation.streaming import draw_examples, evaluate_split
from robustnas.execution.resources import Resources
from robustnas.jobs.report import report
from robustnas.jobs.search import search
from robustnas.jobs.train import train
from robustnas.methods.base import Task
from robustnas.methods.catalogue import choose_method
from robustnas.options.base import job
from robustnas.options.groups import ImageCount, NetworkSize
from robustnas.options.run import RunOptions
from robustnas.presets import choose_preset
from robustnas.runs.folder import EXAMPLES, MODEL, REPORT, default_folder, open_run
from robustnas.runs.journal import Journal
from robustnas.searching.results import Candidate, SearchResult
from robustnas.spaces.base import Skeleton
from robustnas.spaces.saved import read_model

_CURVE_MULTIPLES = (0, 0.25, 0.5, 1, 1.5, 2)
_CURVE_IMAGES = 256


@dataclass(frozen=True)
class RunResult(Result):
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


@job(RunOptions)
def run(options: RunOptions) -> RunResult:
    """The `run` command. Without `out`, the folder is named after the settings, so a repeat resumes.

    Unless `cells` and `channels` are given, the preset's network is narrowed until the limits can be met.
    """
    method, preset = choose_method(options.method), choose_preset(options.preset)
    resources, suite = Resources(options.device, options.workers), options.suite or method.suite
    if suite:
        SUITES.create(suite)
    dataset = load_data(options.data, image_size=options.image_size)
    task = Task(method, options, preset, dataset, search, train)
    procedure = method.procedure(task)
    resolved = {"suite": suite, "data": dataset.identity(), **options.values(ImageCount, NetworkSize)}
    settings = options.identity(procedure.settings() | resolved)
    out = Path(options.out or default_folder(Path(dataset.name).resolve().stem, settings))
    with open_run(out, "run", settings) as folder:
        found = procedure.carry_out(out)
        trained, eps = found.trained, procedure.recipe.eps
        with replacing(out / MODEL) as scratch:
            shutil.copyfile(trained.model, scratch)
        with resources.here() as device:
            tested = replace(dataset, test=dataset.test.subset(slice(task.test_images)))
            curve, wider = _attack_further(out, tested, eps, suite, device, options.seed)
        result = RunResult(
            *(trained.arch, trained.params, trained.macs, trained.skeleton, out / MODEL),
            accuracy=(wider.accuracy if wider else {}) | trained.accuracy,
            eps=eps,
            evaluation=trained.evaluation,
            suite=wider,
            curve=curve,
            search=found.search,
            refinement=found.refinement,
            warnings=list(
                dict.fromkeys(found.warnings + trained.warnings + (wider.warnings if wider else []))
            ),
            out=out,
            report=out / REPORT,
        )
        folder.save_result(result)
        report(out)
    return result


def _attack_further(
    out: Path, dataset: Dataset, eps: float, suite: str | None, device: torch.device, seed: int
) -> tuple[Evaluation, Evaluation | None]:
    """The accuracy-against-ε curve, the suite if one was asked for, and the example pictures."""
    model, test = read_model(out / MODEL)[0].to(device), dataset.test
    radii = choose_attacks([at_radius("pgd-linf", eps * m) for m in _CURVE_MULTIPLES if eps * m < 1], None)
    curve = evaluate_split(
        model, test.subset(slice(_CURVE_IMAGES)), radii, device, seed, Journal(out, "curve.jsonl")
    )
    attacks = choose_attacks(None if suite else [at_radius("pgd-linf", eps)], suite)
    wider = evaluate_split(model, test, attacks, device, seed, Journal(out, "suite.jsonl")) if suite else None
    if not (out / EXAMPLES).exists():
        write_atomically(out / EXAMPLES, draw_examples(model, test, attacks, dataset.classes, device, seed))
    return curve, wider
