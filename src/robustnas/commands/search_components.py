"""Parses the options of a search into its space, strategy and evaluator. `search` and `run` share it."""

from robustnas.commands.search_options import SearchOptions
from robustnas.core.errors import UsageError
from robustnas.core.registry import Spec, fold_name
from robustnas.evaluators.base import EVALUATORS, Evaluator
from robustnas.presets import Preset, choose_preset
from robustnas.proxies.base import PROXIES
from robustnas.proxies.default import default_for
from robustnas.searching.study import Search
from robustnas.spaces.base import SPACES, Space
from robustnas.strategies.base import STRATEGIES, Strategy

_EVALUATOR_OPTIONS = (
    "table",
    "target",
    "attacks",
    "suite",
    "supernet",
    "recipe",
    "epochs",
    "images",
    "low_images",
    "search_cells",
    "search_channels",
)
"""Each is passed to the evaluator, as its setting of the same name."""


def parse_search(options: SearchOptions) -> Search:
    preset = choose_preset(options.preset)
    evaluator_name, evaluator = _evaluator(options)
    # A table is cheap to ask one row at a time, which is how bayes does best.
    strategy_spec = options.strategy or ("bayes" if evaluator.known_archs() else "random")
    strategy = _strategy(strategy_spec, preset)
    given = options.space or _space_of(evaluator.known_archs())
    space = SPACES.create(given, **strategy.space_settings.get(space_name(given), {}))
    warm_start = _warm_start(options, space, strategy, evaluator_name, evaluator)
    budget = evaluator.default_budget(preset)
    return Search(
        space_name(given),
        space,
        STRATEGIES.name(strategy_spec),
        strategy,
        evaluator_name,
        evaluator,
        None if warm_start is None else (PROXIES.spec(warm_start), PROXIES.create(warm_start)),
        options.constraints(),
        options.budget or (budget if evaluator.is_proxy else strategy.default_budget(budget)),
        preset,
        options.seed,
        options.top,
        options.prune,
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
    flags = {key: getattr(options, key) for key in _EVALUATOR_OPTIONS if getattr(options, key) is not None}
    if options.proxy is not None and kind.is_proxy:
        flags["proxy"] = options.proxy
    for key in flags:
        flag = "--" + key.replace("_", "-")
        if key not in kind.model_fields:
            raise UsageError(f"{flag} does not apply to the {name} evaluator. Leave it out.")
        if key in stated:
            raise UsageError(f"The evaluator already sets {key}. Leave out {flag}.")
    return name, EVALUATORS.create(spec, **flags)


def _strategy(spec: Spec, preset: Preset) -> Strategy:
    kind = STRATEGIES.parse(spec)[0]
    defaults: dict[str, object] = {}
    for name, settings in preset.strategies.items():
        if issubclass(kind, STRATEGIES.lookup(name)):
            defaults |= settings
    return STRATEGIES.create(spec, **defaults)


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
