"""Runs the Python files that a user names with --plugin."""

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from robustnas.core.errors import UsageError, first_line

LOADED: dict[Path, ModuleType] = {}


def module_name(path: Path) -> str:
    return f"robustnas_plugin_{path.stem}"


def run_plugin_file(path: Path) -> None:
    """The file may import its neighbours. Its code is sent to workers, which need not see the file."""
    import cloudpickle

    spec = importlib.util.spec_from_file_location(module_name(path), path)
    if spec is None or not path.is_file():
        raise UsageError(f"The plug-in {path} is not a Python file. Give the path of one that ends in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Compiled afresh, since cached bytecode can outlive an edit that keeps the file's size.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f", line {lines[-1]}" if lines else ""
        cause = f"{type(error).__name__}: {first_line(error).rstrip('.')}"
        raise UsageError(f"The plug-in {path}{where}, failed to load: {cause}. Fix it.") from error
    cloudpickle.register_pickle_by_value(module)
    LOADED[path] = module


def defined_in_plugins(name: str) -> Any:
    """The class or function of that name in a loaded file, whether or not it registered itself."""
    for module in reversed(LOADED.values()):
        value = vars(module).get(name)
        if callable(value) and getattr(value, "__module__", None) == module.__name__:
            return value
    return None
