"""`run`: from images to a robust model."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from robustnas.commands import groups
from robustnas.commands.options import command, option
from robustnas.core import limits
from robustnas.core.errors import UsageError, unknown

if TYPE_CHECKING:
    from robustnas.attacks.base import Attack
    from robustnas.attacks.suites import AttackList
    from robustnas.core.registry import Spec
    from robustnas.pipelines.base import Method
    from robustnas.pipelines.catalogue import MethodDefaults
    from robustnas.pipelines.run import RunResult
    from robustnas.presets import Preset
    from robustnas.strategies.domain import Constraints
    from robustnas.training.recipes import Recipe


class RunOptions(
    groups.OutputFolder,
    groups.DataSource,
    groups.Searching,
    groups.Limits,
    groups.FinalTraining,
    groups.Threats,
    groups.Calibration,
    groups.AttackList,
    groups.ImageCount,
    groups.NetworkSize,
    groups.Seed,
    groups.Watching,
    groups.Machine,
):
    """From images to a robust model: choose a network, train it, attack it, save it and report."""

    command, function = "run", "run"
    examples = (
        "--data photos --minutes 2 --max-params 64000 --out runs/photos",
        "--data photos --minutes 10 --baseline",
        "--method zcp --data cifar10 --preset paper",
    )

    minutes: float | None = option(
        "Time for the whole command. The plan follows from this machine's speed.",
        default=None,
        between=(0.01, 1_000_000),
        shown_default="a fixed, reproducible amount of work",
    )
    baseline: bool = option(
        "Also train small-resnet at the same size for the same time, and give the difference.", default=False
    )
    method: str | None = option(
        "auto, proxy, zcp or es-crna-me.",
        default=None,
        resume="resolved",
        shown_default="auto",
    )
    budget: int | None = option(
        "Architectures to measure. For auto, trials of the search: 1 turns it off, and there are up to 7.",
        default=None,
    )
    suite: str | None = option("Further attacks, by the name of a suite such as whitebox.", default=None)
    attacks: AttackList | None = option(
        "The final attacks, with commas between. They always include clean and pgd-linf.", default=None
    )
    tradeoff: str | Sequence[float | str] | None = option(
        "Radii to which the finished model is also tuned, with commas between, or none.",
        default=None,
        resume="resolved",
        shown_default="0,2/255,4/255; none under --threats or --preset paper",
        metavar="RADII",
    )
    refine: int | None = option(
        "Race the top K by short training first.",
        default=None,
        resume="always",
        between=(1, limits.BUDGET),
        metavar="K",
    )


@command(RunOptions)
def run(options: RunOptions) -> RunResult:
    """From images to a trained, attacked and saved model, with a report.

    Without `out`, the folder is named after the settings, so that a repeat resumes it.

    Returns:
        The model's path, its accuracy on the test images, and how it was chosen.

    Example:
        >>> result = robustnas.run(data="photos", minutes=2, max_params=64_000)
        >>> result.accuracy["pgd-linf"], robustnas.export(result, "model.onnx")
    """
    from robustnas.attacks.suites import choose_attacks
    from robustnas.pipelines.base import Task
    from robustnas.pipelines.catalogue import METHODS
    from robustnas.pipelines.run import run_method
    from robustnas.presets import choose_preset, sized_recipe

    started, name, preset = time.monotonic(), _method_name(options), choose_preset(options.preset)
    defaults, resources = METHODS[name], options.resources()
    usual_recipe = "rapid" if name == "auto" else defaults.recipes.get(options.preset.lower(), preset.recipe)
    recipe = options.parsed_recipe(usual_recipe, threats=options.threat_names())
    suite_name = options.suite or defaults.suite
    suite = choose_attacks(None, suite_name, eps=options.suite_radius(recipe)) if suite_name else {}
    if name == "auto":
        method, constraints, settings = _auto(options, preset, started)
    else:
        method, constraints, settings = _search_then_train(options, defaults, preset)
    settings |= vars(constraints) | options.values(groups.ImageCount, groups.NetworkSize)
    attacks = _attacks(options, recipe)
    tradeoff, calibrate = _radii(options, recipe), options.calibrates(recipe)
    settings |= {"tradeoff": tradeoff or None, "calibrate": calibrate or None}
    output = options.output(
        **settings, method=name, suite=suite_name, preset=options.preset, budget=options.budget
    )
    dataset = options.dataset(output)
    if name != "auto" and options.recipe is None:
        recipe = sized_recipe(recipe, dataset, preset.work, options.epochs)
    images = options.images or preset.test_images
    task = Task(
        dataset,
        recipe,
        attacks,
        suite,
        images,
        constraints,
        options.baseline,
        options.seed,
        resources,
        tradeoff,
        calibrate,
    )
    return run_method(name, method, task, output)


def _method_name(options: RunOptions) -> str:
    from robustnas.core.registry import fold_name
    from robustnas.pipelines.catalogue import METHODS

    for name in METHODS:
        if fold_name(name) == fold_name(options.method or "auto"):
            return name
    raise unknown("method", options.method, METHODS)


def _attacks(options: RunOptions, recipe: Recipe) -> dict[str, Attack]:
    from robustnas.attacks.suites import choose_attacks
    from robustnas.pipelines.final_attacks import final_attacks, trained_threats

    if options.attacks is None:
        return final_attacks(recipe)
    usual, given = (
        choose_attacks(each, None, eps=recipe.eps) for each in ("clean,pgd-linf", options.attacks)
    )
    return usual | trained_threats(recipe) | given


def _radii(options: RunOptions, recipe: Recipe) -> tuple[float, ...]:
    from robustnas.attacks.norms import PgdLinf
    from robustnas.training.objectives import OBJECTIVES

    objective, given = OBJECTIVES[recipe.objective], options.tradeoff
    can_tune = objective.attacks and objective.is_linf
    if given is None:
        given = "0,2/255,4/255" if can_tune and options.preset.lower() != "paper" else ()
    if isinstance(given, str):
        given = () if given.strip().lower() == "none" else given.split(",")
    if given and not can_tune:
        raise UsageError(f"--tradeoff needs a recipe that trains against l∞ alone, not {recipe.objective}.")
    return tuple(sorted({PgdLinf.checked({"eps": each}, "--tradeoff").eps for each in given}))


def _auto(
    options: RunOptions, preset: Preset, started: float
) -> tuple[Method, Constraints, dict[str, object]]:
    from robustnas.pipelines.auto.procedure import Auto

    names = ("space", "proxy", "strategy", "skips", "cells", "channels", "refine")
    flags = [f"--{name}" for name in names if getattr(options, name) is not None]
    if flags or options.preset.lower() == "paper":
        raise UsageError(
            f"{next(iter(flags), '--preset paper')} does not apply to the method auto, which is the default. "
            "Add --method proxy, zcp or es-crna-me, or leave it out."
        )
    if options.minutes is not None and options.epochs is not None:
        raise UsageError("--minutes and --epochs both set the length of the training. Give one.")
    own_length = options.minutes is None and (options.epochs or options.recipe) is not None
    work = None if own_length or options.minutes else preset.auto_work
    method = Auto(options.minutes, work, options.budget, options.images is None, started)
    return method, options.constraints(), {"own_length": own_length}


def _search_then_train(
    options: RunOptions, defaults: MethodDefaults, preset: Preset
) -> tuple[Method, Constraints, dict[str, object]]:
    from robustnas.commands.search_components import parse_search
    from robustnas.commands.search_options import SearchOptions
    from robustnas.core.progress import log
    from robustnas.pipelines.search_then_train import SearchThenTrain
    from robustnas.proxies.base import PROXIES
    from robustnas.spaces.base import SPACES

    if options.minutes is not None:
        raise UsageError(
            f"Only the method auto can plan for --minutes, and this is {options.method}. Leave out --method, "
            "or set the length with --budget and --epochs."
        )
    space, proxy = _narrowed(options, defaults, preset), options.proxy or defaults.proxy
    limits = options.values(groups.Limits)
    if options.skips is None and proxy is not None and SPACES.create(space).has_skips:
        limits["skips"] = defaults.skips.get(PROXIES.name(proxy).lower())
        if limits["skips"] is not None:
            log.info("As in its paper, this proxy ranks only cells with --skips %d", limits["skips"])
    components: dict[str, Any] = {
        "evaluator": defaults.evaluator,
        "strategy": options.strategy or defaults.strategy,
        "proxy": proxy,
        "space": space,
        "top": max(10, options.refine or 0),
    }
    search = parse_search(
        SearchOptions(**components, **limits, preset=options.preset, budget=options.budget, seed=options.seed)
    )
    return SearchThenTrain(search, options.size(), options.refine or 1), search.constraints, components


def _narrowed(options: RunOptions, defaults: MethodDefaults, preset: Preset) -> Spec:
    """The space with the preset's settings, unless it was given some of its own."""
    from robustnas.commands.search_components import space_name
    from robustnas.spaces.base import SPACES

    space = options.space or defaults.space
    narrower = dict(preset.spaces.get(space_name(space), {}))
    is_limited = any(
        each is not None for each in (options.max_params, options.max_macs, options.max_latency_ms)
    )
    if is_limited and space_name(space) == "residual" and defaults.evaluator != "supernet":
        narrower.pop("widths", None)  # the limits set them
    if SPACES.parse(space)[1] or not narrower:
        return space
    return ":".join([SPACES.spec(space), *(f"{key}={value}" for key, value in narrower.items())])
