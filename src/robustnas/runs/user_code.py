"""A digest of a user's function or class, and of the user's other code and constants that it reaches.

Comments, layout and unrelated parts of the same script do not count, so they can be edited between
resumes. Files and environment variables that the code reads are not seen.
"""

import ast
import contextlib
import dis
import functools
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from robustnas.core.seeds import digest

_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_CONSTRUCTORS = ("__init__", "__post_init__")


def name_of(code: object) -> str:
    """What a function, class or callable object is called in settings and messages."""
    if isinstance(code, functools.partial):
        return name_of(code.func)
    return str(getattr(code, "__name__", type(code).__name__))


def is_ours(code: object) -> bool:
    return _package(code) == "robustnas"


def code_digest(code: object) -> str:
    walk = _Walk(_package(code))
    walk.visit("", code, None)
    # A name that the code itself assigns is state, such as a counter, and not part of its definition.
    return digest([fact for name, fact in walk.facts if name not in walk.assigned])[:16]


def _package(code: object) -> str:
    if isinstance(code, functools.partial):
        return _package(code.func)
    module = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None)
    return str(module).partition(".")[0]


def _constant(value: object) -> str | None:
    """The text of a value that cannot change, the same in every process."""
    if isinstance(value, tuple | frozenset):
        items = [str(_constant(item)) for item in value]
        return repr(items if isinstance(value, tuple) else sorted(items))
    return repr(value) if isinstance(value, int | float | complex | str | bytes | PurePath | None) else None


def _is_installed(file: str | None) -> bool:
    return file is not None and bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _assignments(name: str, module: ModuleType | None) -> list[str]:
    """How the source sets a list, dict or other value that may have changed since."""
    if module is None:
        return []
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, SyntaxError, TypeError):
        return []
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(ast.unparse(target).rpartition(".")[2] == name for target in targets):
                found.append(ast.unparse(node))
    return found


class _Walk:
    def __init__(self, package: str) -> None:
        self.facts: list[tuple[str | None, object]] = []
        self.assigned: set[str] = set()
        self._package = package
        self._seen: dict[int, object] = {}

    def visit(self, name: str, value: Any, module: ModuleType | None) -> None:
        """`value` was found under `name`, by code in `module`."""
        if (text := _constant(value)) is not None:
            self.facts.append((name, text))
            return
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, functools.partial):
            for key, part in [*enumerate((value.func, *value.args)), *value.keywords.items()]:
                self.visit(str(key), part, module)
        elif isinstance(value, MethodType):
            self.visit(name, value.__func__, module)
            self.visit(name, value.__self__, module)
        elif isinstance(value, property | functools.cached_property):
            self.visit(name, value.fget if isinstance(value, property) else value.func, module)
        elif inspect.getattr_static(value, "__wrapped__", None) is not None:
            self.visit(name, value.__wrapped__, module)
        elif isinstance(value, FunctionType | type | ModuleType) and not self._is_users(value):
            self.facts.append((None, name_of(value)))
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif not isinstance(value, ModuleType):
            self.facts.append((None, _assignments(name, module)))
            self._instance(value, module)

    def _is_users(self, code: object) -> bool:
        """A plug-in's own package counts even if it is installed. Other libraries do not."""
        package = _package(code)
        if package == "robustnas" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None)
        return package == self._package or not _is_installed(file)

    def _function(self, function: FunctionType) -> None:
        module = sys.modules.get(function.__module__)
        reached: dict[str, Any] = {}
        attributes: list[str] = []
        for code in _nested(function.__code__):
            steps = []
            for step in dis.get_instructions(code):
                steps.append((step.opname, _constant(step.argval)))
                if step.opname in _STORES and code.co_name not in _CONSTRUCTORS:
                    self.assigned.add(step.argval)
                elif step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                    reached[step.argval] = function.__globals__[step.argval]
                elif step.opname == "IMPORT_NAME":
                    self._imported_file(step.argval)
            self.facts.append((None, steps))
            attributes += code.co_names
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the variable is not set yet
                reached[name] = cell.cell_contents
        reached |= {f"default {index}": value for index, value in enumerate(function.__defaults__ or ())}
        for name, value in (reached | (function.__kwdefaults__ or {})).items():
            self.visit(name, value, module)
            if isinstance(value, ModuleType) and self._is_users(value):
                for attribute in filter(vars(value).__contains__, attributes):
                    self.visit(attribute, vars(value)[attribute], value)

    def _imported_file(self, name: str) -> None:
        """A module that is imported inside a function may not be loaded yet, so its file stands for it."""
        package = name.partition(".")[0]
        if package and package != "robustnas" and package not in sys.stdlib_module_names:
            with contextlib.suppress(ImportError, OSError, ValueError):
                spec = importlib.util.find_spec(package)
                if spec is not None and spec.origin is not None and not _is_installed(spec.origin):
                    self.facts.append((None, digest(Path(spec.origin).read_bytes())))

    def _class(self, kind: type) -> None:
        for base in filter(self._is_users, kind.__mro__):
            for name, member in vars(base).items():
                is_generated = name.startswith(("__", "_abc_", "model_"))
                if isinstance(member, FunctionType) or not is_generated:
                    self.visit(name, member, sys.modules.get(base.__module__))
        if issubclass(kind, BaseModel):
            for name, private in kind.__private_attributes__.items():
                self.visit(name, private.default, sys.modules.get(kind.__module__))

    def _instance(self, value: object, module: ModuleType | None) -> None:
        if self._is_users(type(value)):
            self.visit("", type(value), module)
            for name, member in getattr(value, "__dict__", {}).items():
                self.visit(name, member, sys.modules.get(type(value).__module__))
