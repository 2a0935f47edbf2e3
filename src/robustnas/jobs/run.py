"""The whole job: search, train the winner, attack it, save it and report."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from robustnas.attacks.evaluation import Evaluation
from robustnas.attacks.suites import SUITES, at_radius, choose_attacks
from robustnas.core.devices import choose_device
from robustnas.core.errors import unknown
from robustnas.core.files import replacing, write_atomically
from robustnas.core.progress import log
from robustnas.core.seeds import derive_rng
from robustnas.data.dataset import Dataset
from robustnas.data.loading import load_data
from robustnas.evaluation.streaming import draw_examples, evaluate_split
from robustnas.execution.resources import Resources
from robustnas.jobs.presets import Preset, choose_preset, sized_recipe
from robustnas.jobs.refine import race
from robustnas.jobs.report import report
from robustnas.jobs.search import Candidate, SearchResult, search
from robustnas.jobs.search_setup import latency_meter, space_name
from robustnas.jobs.train import train
from robustnas.options.base import job
from robustnas.options.groups import NetworkSize
from robustnas.options.run import RunOptions
from robustnas.runs.folder import EXAMPLES, MODEL, REPORT, default_folder, open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import SPACES, Skeleton, Space
from robustnas.spaces.saved import read_model
from robustnas.strategies.domain import Constraints, Domain
from robustnas.training.recipes import Recipe, load_recipe

METHODS = ("proxy", "zcp", "es-crna-me")
_CURVE_MULTIPLES = (0, 0.25, 0.5, 1, 1.5, 2)
_CURVE_IMAGES = 256


@dataclass(frozen=True)
class RunResult:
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
    if options.method not in METHODS:
        raise unknown("method", options.method, METHODS)
    sizes, resources = choose_preset(options.preset), Resources(options.device, options.workers)
    space = _narrowed(options.space, sizes)
    searching = _search_options(
        options.method, options.proxy, options.strategy, options.skips, SPACES.create(space)
    )
    suite = options.suite or ("comprehensive" if options.method == "es-crna-me" else None)
    if suite:
        SUITES.create(suite)
    dataset = load_data(options.data, image_size=options.image_size)
    training = _recipe(options.recipe, options.method, sizes, dataset, options.epochs, options.eps)
    constraints = Constraints(
        options.max_params, options.max_macs, options.max_latency_ms, searching.pop("skips")
    )
    searching |= {
        "space": space,
        "budget": options.budget,
        "preset": options.preset,
        "top": max(10, options.refine or 0),
        **vars(constraints),
    }
    settings = searching | {
        "method": options.method,
        "refine": options.refine,
        "recipe": training,
        "suite": suite,
        "images": options.images,
    }
    settings = options.identity(settings | options.values(NetworkSize) | {"data": dataset.identity()})
    out = Path(options.out or default_folder(Path(dataset.name).resolve().stem, settings))
    with open_run(out, "run", settings) as folder:
        latency = latency_meter(folder.path, choose_device(options.device))
        skeleton = _fitting_skeleton(
            space, dataset, sizes, constraints, (options.cells, options.channels), latency
        )
        common: dict[str, Any] = {
            "data": dataset,
            "cells": skeleton.cells,
            "channels": skeleton.channels,
            "seed": options.seed,
        }
        common |= {"device": options.device, "workers": options.workers}
        log.info(
            "Searching with %d training images of %d classes, into %s",
            len(dataset.train),
            len(dataset.classes),
            out,
        )
        found = search(out=out / "search", **searching, **common)
        favourites = [
            candidate.arch for candidate in found.top[: options.refine or 1] if candidate.score is not None
        ]
        rounds = race(favourites, dataset, skeleton, training, sizes.trial_work, out, options.seed, resources)
        winner = rounds[-1][0] if rounds else found.best
        log.info("Training the winner, which has %s parameters", f"{winner.params:,}")
        trained = train(
            winner.arch,
            out=out / "train",
            recipe=training,
            images=options.images or sizes.test_images,
            **common,
        )
        with replacing(out / MODEL) as scratch:
            shutil.copyfile(trained.model, scratch)
        with resources.here() as place:
            tested = replace(dataset, test=dataset.test.subset(slice(options.images or sizes.test_images)))
            curve, wider = _attack_further(out, tested, training.eps, suite, place, options.seed)
        result = RunResult(
            *(trained.arch, trained.params, trained.macs, skeleton, out / MODEL),
            accuracy=(wider.accuracy if wider else {}) | trained.accuracy,
            eps=training.eps,
            evaluation=trained.evaluation,
            suite=wider,
            curve=curve,
            search=found,
            refinement=rounds,
            warnings=list(dict.fromkeys(trained.warnings + (wider.warnings if wider else []))),
            out=out,
            report=out / REPORT,
        )
        folder.save_result(result)
        report(out)
    return result


def _narrowed(space: str, preset: Preset) -> str:
    """The space with the preset's settings, unless it was given some of its own."""
    defaults = {} if ":" in space else preset.spaces.get(space_name(space), {})
    return space + "".join(f":{key}={value}" for key, value in defaults.items())


def _search_options(
    method: str, proxy: str | None, strategy: str | None, skips: int | None, space: Space
) -> dict[str, Any]:
    if method == "es-crna-me":
        return {"evaluator": "supernet", "strategy": strategy or method, "proxy": proxy, "skips": skips}
    proxy = proxy or ("zcp" if method == "zcp" else "default")
    # Left alone, ZCP favours cells whose gradients vanish. Its authors kept only cells with two skips.
    if skips is None and proxy.partition(":")[0].lower() == "zcp" and space.has_skips:
        skips = 2
    return {"evaluator": "proxy", "strategy": strategy or "random", "proxy": proxy, "skips": skips}


def _recipe(
    recipe: str | Path | Recipe | None,
    method: str,
    preset: Preset,
    dataset: Dataset,
    epochs: int | None,
    eps: float | str | None,
) -> Recipe:
    if recipe is not None:
        return load_recipe(recipe, epochs=epochs, eps=eps)
    default = "standard" if method == "es-crna-me" and preset is choose_preset("paper") else preset.recipe
    return sized_recipe(load_recipe(default, eps=eps), dataset, preset.work, epochs)


def _fitting_skeleton(
    space: str,
    dataset: Dataset,
    preset: Preset,
    constraints: Constraints,
    given: tuple[int | None, int | None],
    latency: Callable[[str, Skeleton], float],
) -> Skeleton:
    """The largest size, up to the preset's, at which typical networks of the space meet the limits."""
    name, searched = space_name(space), SPACES.create(space)
    cells, channels = (
        own if own is not None else usual
        for own, usual in zip(given, preset.sizes.get(name, (None, None)), strict=True)
    )
    options = [(cells, channels)]
    if given[1] is None:
        options += [(cells, width) for width in (32, 24, 16, 12, 8, 6, 4, 3, 2) if width < (channels or 36)]
    if given[0] is None:
        options += [(depth, options[-1][1]) for depth in (8, 5, 3, 1) if depth < (cells or 20)]
    rng = derive_rng("typical")
    typical = [searched.decode(searched.sample(rng)) for _ in range(5)]
    for size in options:
        domain = Domain(
            searched, Skeleton(len(dataset.classes), dataset.image_shape, *size), constraints, latency=latency
        )
        if sum(domain.excess(arch) is None for arch in typical) >= 3:
            break
    domain.check_possible()
    return domain.skeleton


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
