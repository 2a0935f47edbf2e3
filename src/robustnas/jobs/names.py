"""Every name that the commands accept, by kind."""

from collections.abc import Callable, Iterable

from robustnas.attacks.base import ATTACKS
from robustnas.attacks.suites import SUITES
from robustnas.core.errors import unknown
from robustnas.data.loading import data_names
from robustnas.evaluators.base import EVALUATORS
from robustnas.methods.catalogue import METHODS
from robustnas.options.base import job
from robustnas.options.names import NamesOptions
from robustnas.presets import PRESETS
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES
from robustnas.spaces.catalogue import published
from robustnas.strategies.base import STRATEGIES
from robustnas.tables.loading import table_names
from robustnas.training.recipes import RECIPES

_KINDS: dict[str, Callable[[], Iterable[str]]] = {
    "architectures": published,
    "attacks": ATTACKS.names,
    "benchmarks": table_names,
    "datasets": data_names,
    "evaluators": EVALUATORS.names,
    "methods": METHODS.keys,
    "presets": PRESETS.keys,
    "proxies": PROXIES.names,
    "recipes": RECIPES.keys,
    "spaces": SPACES.names,
    "strategies": STRATEGIES.names,
    "suites": SUITES.names,
}
_SPELLINGS = {"proxy": "proxies", "strategy": "strategies", "data": "datasets", "tables": "benchmarks"}
_SPELLINGS |= dict.fromkeys(("arch", "archs", "genotypes"), "architectures")


@job(NamesOptions)
def names(options: NamesOptions) -> dict[str, list[str]]:
    """The `list` command. Plug-ins are included."""
    if options.kind is None:
        return {name: list(lister()) for name, lister in _KINDS.items()}
    name = _SPELLINGS.get(options.kind.lower(), options.kind.lower().removesuffix("s") + "s")
    if name not in _KINDS:
        raise unknown("kind", options.kind, _KINDS)
    return {name: list(_KINDS[name]())}
