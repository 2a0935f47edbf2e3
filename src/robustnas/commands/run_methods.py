"""Parses the options of `run` into its method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from robustnas.commands import groups
from robustnas.commands.search_components import parse_search, space_name
from robustnas.commands.search_options import SearchOptions
from robustnas.core.errors import UsageError
from robustnas.core.progress import log
from robustnas.core.registry import Spec
from robustnas.core.settings import split_names
from robustnas.pipelines.auto.procedure import Auto
from robustnas.pipelines.base import Method
from robustnas.pipelines.catalogue import MethodDefaults
from robustnas.pipelines.once_for_all.procedure import OnceForAll
from robustnas.pipelines.search_then_train import SearchThenTrain
from robustnas.presets import Preset
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES
from robustnas.strategies.base import STRATEGIES
from robustnas.strategies.domain import Constraints
from robustnas.training.recipes import Recipe

if TYPE_CHECKING:
    from robustnas.commands.run import RunOptions

Parsed = tuple[Method, Constraints, dict[str, object]]
"""With the settings that tie the run folder."""
_OF_CELL_SEARCHES = ("proxy", "evaluator", "skips", "cells", "channels", "refine")


def parse_auto(options: RunOptions, preset: Preset, started: float) -> Parsed:

    names = ("space", "strategy", *_OF_CELL_SEARCHES)
    flags = [f"--{name}" for name in names if getattr(options, name) is not None]
    if flags or options.preset.lower() == "paper":
        raise UsageError(
            f"{next(iter(flags), '--preset paper')} does not apply to the method auto, which is the default. "
            "Add --method proxy, zcp or es-crna-me, or leave it out."
        )
    method, settings = _planned(options, preset, started, options.budget)
    return method, options.constraints(), settings


def is_once_for_all(method: str, options: RunOptions) -> bool:
    """Otherwise es-crna-me searches cells as its paper does, and trains the winner from scratch."""
    is_residual = options.space is None or str(options.space).strip().lower() == "residual"
    for_cells = options.preset.lower() == "paper" or any(
        getattr(options, name) is not None for name in _OF_CELL_SEARCHES
    )
    return method == "es-crna-me" and is_residual and not for_cells


def parse_once_for_all(options: RunOptions, preset: Preset, started: float) -> Parsed:
    auto, settings = _planned(options, preset, started, trials=1)
    texts = (
        split_names(options.front, "limit")
        if isinstance(options.front, str)
        else map(str, options.front or ())
    )
    try:
        front = tuple(sorted({int(text) for text in texts}, reverse=True))
    except ValueError:
        raise UsageError(
            f"--front takes whole numbers of MACs, such as 1000000,250000, not {options.front!r}."
        ) from None
    if front and front[0] >= (options.max_macs or front[0] + 1):
        raise UsageError(
            f"--front {front[0]} is not below --max-macs {options.max_macs}, the main model's limit."
        )
    given = options.strategy
    strategy = None if given is None else (STRATEGIES.name(given), STRATEGIES.create(given))
    method = OnceForAll(auto, front, strategy, options.budget, options.suite is not None, preset)
    settings |= {
        "space": "residual",
        "front": front,
        "strategy": strategy,
        "searches_suite": method.searches_suite,
    }
    return method, options.constraints(), settings


def _planned(
    options: RunOptions, preset: Preset, started: float, trials: int | None
) -> tuple[Auto, dict[str, object]]:
    if options.minutes is not None and options.epochs is not None:
        raise UsageError("--minutes and --epochs both set the length of the training. Give one.")
    own_length = options.minutes is None and (options.epochs or options.recipe) is not None
    work = None if own_length or options.minutes else preset.auto_work
    return Auto(options.minutes, work, trials, options.images is None, started), {"own_length": own_length}


def parse_search_then_train(
    options: RunOptions, defaults: MethodDefaults, preset: Preset, recipe: Recipe
) -> Parsed:

    if options.minutes is not None:
        raise UsageError(
            "--minutes is for the method auto, and for es-crna-me in its own space. Here, set the length "
            "with --budget and --epochs."
        )
    space, proxy = _narrowed(options, defaults, preset), options.proxy or defaults.proxy
    limits = options.values(groups.Limits)
    if options.skips is None and proxy is not None and SPACES.create(space).has_skips:
        limits["skips"] = defaults.skips.get(PROXIES.name(proxy).lower())
        if limits["skips"] is not None:
            log.info("As in its paper, this proxy ranks only cells with --skips %d", limits["skips"])
    evaluator = options.evaluator or defaults.evaluator
    is_attacked = recipe.objective != "standard" and recipe.eps > 0
    if (
        options.evaluator is None
        and evaluator == "supernet"
        and is_attacked
        and options.preset.lower() != "paper"
    ):
        evaluator = f"supernet:eps={recipe.eps!r}"
    components: dict[str, Any] = {
        "evaluator": evaluator,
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
