"""From a search's options to its space, strategy, evaluator and limits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.registry import Spec, fold_name
from robustnas.data.loading import DEFAULT_DATA, load_data
from robustnas.evaluators.base import EVALUATORS, Context, Evaluator, Setup
from robustnas.models.architectures import skeleton_for
from robustnas.options.groups import Limits
from robustnas.options.search import EVALUATOR_OPTIONS, SearchOptions
from robustnas.presets import Preset, choose_preset
from robustnas.proxies.base import PROXIES
from robustnas.proxies.default import default_for
from robustnas.runs.folder import MANIFEST, RunFolder
from robustnas.searching.limits import size_warnings
from robustnas.spaces.base import SPACES, Space
from robustnas.spaces.configured import travelling
from robustnas.strategies.base import STRATEGIES, Strategy
from robustnas.strategies.domain import Constraints


@dataclass(frozen=True)
class SearchPlan:
    space: Space
    """As the user gave it. The context has the stand-in whose texts carry its settings."""
    context: Context
    strategy_name: str
    strategy: Strategy
    evaluator_name: str
    setup: Setup
    warm_start: Spec | None
    """The proxy whose scores the strategy is given to start from."""
    constraints: Constraints
    budget: int
    warnings: list[str]

    def settings(self) -> dict[str, Any]:
        warm_start, context = self.warm_start, self.context
        return {
            "space": [context.space_name, self.space],
            "strategy": [self.strategy_name, self.strategy],
            "evaluator": {"name": self.evaluator_name, **self.setup.settings},
            "warm_start": None
            if warm_start is None
            else [PROXIES.spec(warm_start), PROXIES.create(warm_start)],
            "constraints": self.constraints,
            "skeleton": context.skeleton,
            "data": context.dataset.identity(),
            "budget": self.budget,
        }


def plan_search(options: SearchOptions) -> SearchPlan:
    """Whatever can be refused is refused here, before a folder is made."""
    preset = choose_preset(options.preset)
    evaluator_name, evaluator = _evaluator(options)
    strategy = _strategy(options, preset)
    benchmark = evaluator.known_archs()
    space = options.space or _space_of(benchmark)
    searched = SPACES.create(space, **strategy.space_settings.get(space_name(space), {}))
    warm_start = _warm_start(options, searched, strategy, evaluator_name, evaluator)
    data = DEFAULT_DATA if options.data is None else options.data
    dataset = evaluator.adapted(
        load_data(data, image_size=options.image_size, splits=("train", "validation"), out=options.out)
    )
    skeleton = skeleton_for(None, dataset, options.cells, options.channels)
    if benchmark and options.data is None:
        if options.image_size is not None:
            raise UsageError("A table's networks are counted at 32×32. To use --image-size, give --data too.")
        skeleton = replace(skeleton, classes=10, image_shape=(3, 32, 32))
    context = Context(
        travelling(searched, skeleton),
        space_name(space),
        skeleton,
        dataset,
        preset,
        options.seed,
        bool(options.ray),
    )
    budget = evaluator.default_budget(preset)
    if not evaluator.is_proxy:
        budget = strategy.default_budget(budget)
    warnings = list(dataset.warnings)
    example = [context.space.decode(searched.smallest())]
    for cells, channels in (
        (options.cells, options.channels),
        (options.search_cells, options.search_channels),
    ):
        warnings += size_warnings(example, cells, channels, skeleton, options.out)
    return SearchPlan(
        searched,
        context,
        STRATEGIES.name(options.strategy),
        strategy,
        evaluator_name,
        evaluator.setup(context),
        warm_start,
        Constraints(**options.values(Limits)),
        options.budget or budget,
        warnings,
    )


def space_name(space: Spec) -> str:
    """The key of `space` in a preset. A class of the user's is registered, so that its texts can be built."""
    name = SPACES.name(space)
    if not isinstance(space, str):
        kind = SPACES.parse(space)[0]
        if kind not in map(SPACES.lookup, SPACES.names()):
            SPACES.register(name)(kind)
    return fold_name(name)


def _space_of(benchmark: list[str]) -> str:
    """The space of a benchmark's first row, or DARTS."""
    for name in SPACES.names() if benchmark else ():
        kind = SPACES.lookup(name)
        needs_settings = any(field.is_required() for field in kind.model_fields.values())
        if not needs_settings and kind().recognises(benchmark[0]):
            return name
    return "darts"


def _evaluator(options: SearchOptions) -> tuple[str, Evaluator]:
    """A flag such as --epochs is the evaluator's setting of that name. Without one, it is refused."""
    spec = options.evaluator
    if spec is None:
        spec = "table" if options.table else "supernet" if options.supernet else "proxy"
    name = spec.partition(":")[0].strip().lower() if isinstance(spec, str) else EVALUATORS.name(spec)
    kind, stated = EVALUATORS.parse(spec)
    flags = {key: getattr(options, key) for key in EVALUATOR_OPTIONS if getattr(options, key) is not None}
    if options.proxy is not None and kind.is_proxy:
        flags["proxy"] = options.proxy
    for key in flags:
        flag = "--" + key.replace("_", "-")
        if key not in kind.model_fields:
            raise UsageError(f"{flag} does not apply to the {name} evaluator. Leave it out.")
        if key in stated:
            raise UsageError(f"The evaluator already sets {key}. Leave out {flag}.")
    return name, EVALUATORS.create(spec, **flags)


def _strategy(options: SearchOptions, preset: Preset) -> Strategy:
    kind = STRATEGIES.parse(options.strategy)[0]
    defaults: dict[str, object] = {}
    for name, settings in preset.strategies.items():
        if issubclass(kind, STRATEGIES.lookup(name)):
            defaults |= settings
    is_resumed = options.out is not None and (Path(options.out) / MANIFEST).is_file()
    if is_resumed and not RunFolder.read(Path(options.out or "")).has_checksums:
        defaults |= kind.former_defaults  # a folder of release 0.1 goes on as it began
    return STRATEGIES.create(options.strategy, **defaults)


def _warm_start(
    options: SearchOptions, space: Space, strategy: Strategy, name: str, evaluator: Evaluator
) -> Spec | None:
    if evaluator.is_proxy:
        return None
    if options.proxy is None:
        is_free = default_for("default", space) == "default"
        return "default" if strategy.wants_prior() and is_free else None
    if not strategy.takes_prior:
        raise UsageError(
            f"With the {name} evaluator, --proxy warm-starts --strategy bayes only. Leave it out."
        )
    return options.proxy
