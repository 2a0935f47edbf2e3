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
from robustnas.data.named import data_names
from robustnas.evaluators.base import EVALUATORS
from robustnas.pipelines import descriptions
from robustnas.pipelines.catalogue import METHODS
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
            descriptions.RECIPES.get(name, ""),
            {key: typed_value(value) for key, value in (own or defaults).items()},
        )
        for name, own in RECIPES.items()
    }


def _described(names: Iterable[str], texts: Mapping[str, str]) -> dict[str, Description]:
    return {name: Description(texts.get(name, "")) for name in names}


_KINDS: dict[str, Callable[[], dict[str, Description]]] = {
    "architectures": lambda: _described(published(), descriptions.ARCHITECTURES),
    "attacks": lambda: _components(ATTACKS),
    "benchmarks": lambda: _described(table_names(), descriptions.BENCHMARKS),
    "datasets": lambda: _described(data_names(), descriptions.DATASETS),
    "evaluators": lambda: _components(EVALUATORS),
    "methods": lambda: {name: Description(method.description) for name, method in METHODS.items()},
    "presets": lambda: _described(PRESETS, descriptions.PRESETS),
    "proxies": lambda: _components(PROXIES),
    "recipes": _recipes,
    "spaces": lambda: _components(SPACES),
    "strategies": lambda: _components(STRATEGIES),
    "suites": lambda: _components(SUITES),
}
_SPELLINGS = {"proxy": "proxies", "strategy": "strategies", "data": "datasets", "tables": "benchmarks"}
_SPELLINGS |= dict.fromkeys(("arch", "archs", "genotypes"), "architectures")


def describe(kind: str | None) -> dict[str, dict[str, Description]]:
    """Each name's meaning and settings: of one kind, or of all."""
    if kind is None:
        return {name: described() for name, described in _KINDS.items()}
    name = _SPELLINGS.get(kind.lower(), kind.lower().removesuffix("s") + "s")
    if name not in _KINDS:
        raise unknown("kind", kind, _KINDS)
    return {name: _KINDS[name]()}
