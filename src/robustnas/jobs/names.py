"""Every name that the commands accept, by kind, with what it stands for and its settings."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from robustnas.attacks.base import ATTACKS
from robustnas.attacks.suites import SUITES
from robustnas.core.errors import unknown
from robustnas.core.registry import Registry
from robustnas.core.settings import typed_value
from robustnas.data.loading import data_names
from robustnas.evaluators.base import EVALUATORS
from robustnas.jobs import glosses
from robustnas.methods.catalogue import METHODS
from robustnas.options.base import job
from robustnas.options.names import NamesOptions
from robustnas.presets import PRESETS
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES
from robustnas.spaces.catalogue import published
from robustnas.strategies.base import STRATEGIES
from robustnas.tables.loading import table_names
from robustnas.training.recipes import RECIPES, Recipe


@dataclass(frozen=True)
class Description:
    text: str
    settings: dict[str, str] = field(default_factory=dict)
    """What may follow the name as `:key=value`, with each default as it would be typed."""


def _components(registry: Registry[Any]) -> dict[str, Description]:
    """A class is described by the first paragraph of its own docstring."""
    found = {}
    for name in registry.names():
        kind = registry.lookup(name)
        paragraph = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]
        settings = {
            key: "(required)"
            if each.is_required()
            else typed_value(each.get_default(call_default_factory=True))
            for key, each in kind.model_fields.items()
            if key != "function"
        }
        found[name] = Description(" ".join(paragraph.split()), settings)
    return found


def _recipes() -> dict[str, Description]:
    """The recipe that changes nothing lists every setting, and the others list what they change."""
    defaults = {key: each.default for key, each in Recipe.model_fields.items()}
    return {
        name: Description(
            glosses.RECIPES.get(name, ""),
            {key: typed_value(value) for key, value in (own or defaults).items()},
        )
        for name, own in RECIPES.items()
    }


def _glossed(names: Iterable[str], texts: Mapping[str, str]) -> dict[str, Description]:
    return {name: Description(texts.get(name, "")) for name in names}


_KINDS: dict[str, Callable[[], dict[str, Description]]] = {
    "architectures": lambda: _glossed(published(), glosses.ARCHITECTURES),
    "attacks": lambda: _components(ATTACKS),
    "benchmarks": lambda: _glossed(table_names(), glosses.BENCHMARKS),
    "datasets": lambda: _glossed(data_names(), glosses.DATASETS),
    "evaluators": lambda: _components(EVALUATORS),
    "methods": lambda: {name: Description(method.description) for name, method in METHODS.items()},
    "presets": lambda: _glossed(PRESETS, glosses.PRESETS),
    "proxies": lambda: _components(PROXIES),
    "recipes": _recipes,
    "spaces": lambda: _components(SPACES),
    "strategies": lambda: _components(STRATEGIES),
    "suites": lambda: _components(SUITES),
}
_SPELLINGS = {"proxy": "proxies", "strategy": "strategies", "data": "datasets", "tables": "benchmarks"}
_SPELLINGS |= dict.fromkeys(("arch", "archs", "genotypes"), "architectures")


@job(NamesOptions)
def describe_names(options: NamesOptions) -> dict[str, dict[str, Description]]:
    """What the `list` command prints: each name's meaning and settings, by kind. Plug-ins are included.

    Example:
        >>> robustnas.describe_names("attacks")["attacks"]["pgd-linf"].settings["steps"]
        '20'
    """
    if options.kind is None:
        return {kind: describe() for kind, describe in _KINDS.items()}
    typed = options.kind.lower()
    kind = _SPELLINGS.get(typed, typed.removesuffix("s") + "s")
    if kind not in _KINDS:
        raise unknown("kind", options.kind, _KINDS)
    return {kind: _KINDS[kind]()}


@job(NamesOptions)
def names(options: NamesOptions) -> dict[str, list[str]]:
    """The names that the other functions accept, by kind. Plug-ins are included.

    Example:
        >>> "zcp" in robustnas.names("proxies")["proxies"]
        True
    """
    return {kind: list(described) for kind, described in describe_names(options.kind).items()}
