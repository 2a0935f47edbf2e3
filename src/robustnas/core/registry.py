"""Finds components by name: built-in modules, decorated classes and entry points."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

from robustnas.core.errors import UsageError, excerpt, first_line, unknown
from robustnas.core.plugin_files import LOADED, defined_in_plugins, module_name, run_plugin_file
from robustnas.core.settings import Settings, parse_spec, split_names, typed_value

Component = TypeVar("Component", bound=Settings)
Registered = TypeVar("Registered", bound=Callable[..., Any])
Spec = str | Settings | Callable[..., Any]
"""A component as users give it: `name:key=value`, a settings object, its class, or a plain function."""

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
        self._wrapper: Any = None
        _REGISTRIES[package] = self

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A decorator that makes a class available as `name`. Proxies and evaluators may be functions.

        Args:
            name: What users type. Case, hyphens and underscores do not matter.

        Example:
            >>> @robustnas.register_evaluator("short")
            ... def shortness(arch):
            ...     return -len(arch)
        """

        def add(given: Registered) -> Registered:
            component = given if isinstance(given, type) else self._class_of(given)
            if not component.__module__.startswith("robustnas."):
                self._check_kind(component)
            for taken, holder in self._classes.items():
                # The same class may be defined again, as when a notebook cell is rerun.
                if fold_name(taken) == fold_name(name) and holder.__qualname__ != component.__qualname__:
                    raise UsageError(f"The {self.kind} name {name!r} is taken. Choose another.")
            self._classes[name] = component
            return given

        return add

    def wraps_functions(self, wrapper: Registered) -> Registered:
        """Decorates the class whose one setting, `function`, makes a component of a plain function."""
        self._wrapper = wrapper
        return wrapper

    def names(self) -> list[str]:
        self._discover()
        return sorted(self._classes)

    def lookup(self, name: str) -> type[Component]:
        for known in self.names():
            if fold_name(known) == fold_name(name):
                component: type[Component] = self._classes[known]
                return component
        if (defined := defined_in_plugins(name)) is not None:
            self.register(name)(defined)
            return self.lookup(name)
        raise unknown(self.kind, name, self.names())

    def parse(self, spec: Spec) -> tuple[type[Component], dict[str, Any]]:
        """The class that `spec` names, and the settings that it states."""
        if isinstance(spec, str):
            name, values = parse_spec(spec)
            return self.lookup(name), values
        if isinstance(spec, Settings):
            return self._check_kind(type(spec)), spec.stated()
        if isinstance(spec, type):
            return self._check_kind(spec), {}
        return self._wrapper_for(spec), {"function": spec}

    def create(self, spec: Spec, **defaults: object) -> Component:
        """Build the component that `spec` describes. `defaults` fill in what it does not state."""
        kind, values = self.parse(spec)
        if isinstance(spec, kind) and not defaults:
            return spec
        return kind.checked({**defaults, **values}, f"the {self.kind} {self.name(spec)!r}")

    def several(self, specs: Spec | Sequence[Spec]) -> dict[str, Component]:
        """The components of a list, or of a text with commas, by their texts."""
        if isinstance(specs, str):
            specs = split_names(specs, self.kind)
        found: dict[str, Component] = {}
        for spec in specs if isinstance(specs, Sequence) else [specs]:
            text, component = self.spec(spec).strip(), self.create(spec)
            if found.setdefault(text, component) != component:
                raise UsageError(f"More than one {self.kind} is called {text!r}. Rename or register one.")
        if not found:
            raise UsageError(f"Name at least one {self.kind}.")
        return found

    def name(self, spec: Spec) -> str:
        """The name as typed or as registered, or else that of the class or function."""
        if isinstance(spec, str):
            return parse_spec(spec)[0]
        kind, values = self.parse(spec)
        if kind is self._wrapper:
            function = values["function"]
            names = (n for n, held in self._classes.items() if _function_of(held) is function)
            return next(names, getattr(function, "__name__", type(function).__name__))
        return next((name for name, held in self._classes.items() if held is kind), kind.__name__)

    def spec(self, spec: Spec) -> str:
        """The text that stands for `spec` in results and config files."""
        if isinstance(spec, str):
            return spec
        kind, values = self.parse(spec)
        if kind is self._wrapper:
            return self.name(spec)
        stated = {key: value for key, value in values.items() if value is not None}
        return ":".join([self.name(spec), *(f"{key}={typed_value(value)}" for key, value in stated.items())])

    def owns(self, kind: type) -> bool:
        """Whether `kind` derives from the base class of this registry's components."""
        self._discover()
        built_in = next(iter(self._classes.values()))
        return issubclass(kind, next(base for base in built_in.__mro__ if Settings in base.__bases__))

    def _check_kind(self, kind: type) -> Any:
        if not self.owns(kind):
            raise UsageError(f"{kind.__name__} is no {self.kind}. Give a name, or an object of that kind.")
        return kind

    def _wrapper_for(self, function: object) -> Any:
        self._discover()
        if self._wrapper is None or not callable(function):
            raise UsageError(f"{excerpt(function)} is no {self.kind}. Give a name or a settings object.")
        return self._wrapper

    def _class_of(self, function: Any) -> type:
        """A subclass of the wrapper, whose default is `function`."""
        wrapper = self._wrapper_for(function)
        body = {key: getattr(function, key) for key in ("__module__", "__qualname__", "__doc__")}
        body |= {"__annotations__": {"function": Any}, "function": function}
        return type(function.__name__, (wrapper,), body)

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
                    "Fix or uninstall it."
                ) from error


def _function_of(kind: type[Settings]) -> object:
    field = kind.model_fields.get("function")
    return field and field.default


def registry_of(component: Settings) -> "Registry[Any] | None":
    return next((each for each in list(_REGISTRIES.values()) if each.owns(type(component))), None)


def load_plugin(file: str | Path) -> None:
    """Run a file of plug-ins. What an earlier version of it registered is forgotten."""
    path = Path(file).expanduser().resolve()
    forget_plugin(path)
    run_plugin_file(path)


def forget_plugin(path: Path) -> None:
    LOADED.pop(path, None)
    for package, name, component in plugins():
        if component.__module__ == module_name(path):
            del _REGISTRIES[package]._classes[name]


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
