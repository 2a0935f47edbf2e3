"""Finds components by name: built-in modules, decorated classes and entry points."""

import importlib
import pkgutil
from collections.abc import Callable
from importlib import metadata
from typing import Any, Generic, TypeVar

from robustnas.core.errors import UsageError, first_line, unknown
from robustnas.core.settings import Settings, parse_spec

Component = TypeVar("Component", bound=Settings)
Registered = TypeVar("Registered", bound=type[Settings])

_REGISTRIES: dict[str, "Registry[Any]"] = {}


def fold_name(name: str) -> str:
    """Names match whatever their case, hyphens and underscores."""
    return name.strip().lower().replace("-", "").replace("_", "")


class Registry(Generic[Component]):
    """The components of one kind. `package` holds the built-in ones and names the entry-point group."""

    def __init__(self, kind: str, package: str) -> None:
        self.kind = kind
        self.package = package
        self._classes: dict[str, Any] = {}
        self._discovered = False
        _REGISTRIES[package] = self

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A class decorator that makes the class available as `name`."""

        def add(component: Registered) -> Registered:
            if not component.__module__.startswith("robustnas."):
                self._discover()
            for taken, holder in self._classes.items():
                # The same class may be defined again, as when a notebook cell is rerun.
                if fold_name(taken) == fold_name(name) and holder.__qualname__ != component.__qualname__:
                    raise UsageError(f"The {self.kind} name {name!r} is taken. Choose another.")
            self._classes[name] = component
            return component

        return add

    def names(self) -> list[str]:
        self._discover()
        return sorted(self._classes)

    def lookup(self, name: str) -> type[Component]:
        for known in self.names():
            if fold_name(known) == fold_name(name):
                component: type[Component] = self._classes[known]
                return component
        raise unknown(self.kind, name, self.names())

    def create(self, spec: str, **defaults: object) -> Component:
        """Build the component that `name:key=value` describes."""
        name, values = parse_spec(spec)
        return self.lookup(name).checked({**defaults, **values}, f"the {self.kind} {name!r}")

    def _discover(self) -> None:
        if self._discovered:
            return
        self._discovered = True
        for module in pkgutil.iter_modules(getattr(importlib.import_module(self.package), "__path__", [])):
            importlib.import_module(f"{self.package}.{module.name}")
        for entry in metadata.entry_points(group=self.package):
            try:
                self.register(entry.name)(entry.load())
            except Exception as error:
                raise UsageError(
                    f"The {self.kind} plug-in {entry.value!r} failed to load: {first_line(error)}. "
                    "Mend or uninstall it."
                ) from error


def plugins() -> list[tuple[str, str, type[Settings]]]:
    """The users' components that this process knows, to be sent to workers."""
    return [
        (package, name, component)
        for package, registry in _REGISTRIES.items()
        for name, component in registry._classes.items()
        if not component.__module__.startswith("robustnas.")
    ]


def adopt(components: list[tuple[str, str, type[Settings]]]) -> None:
    """Register what `plugins` returned in another process."""
    for package, name, component in components:
        importlib.import_module(package if package.count(".") > 1 else f"{package}.base")
        _REGISTRIES[package].register(name)(component)
