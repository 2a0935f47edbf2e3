"""Writes the config file that repeats a command into its run folder."""

import contextlib
import inspect
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from robustnas.commands.config import TYPED_ONLY, key_of, takes_list
from robustnas.commands.options import Option, Options, declared
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.plugin_files import LOADED
from robustnas.core.registry import fold_name, plugins, registry_of
from robustnas.core.settings import Settings, typed_value
from robustnas.data.dataset import Dataset
from robustnas.runs.folder import CONFIG, RECIPE

_HEADING = "# Written by robustnas."


def write_config(options: Options, folder: Path) -> None:
    """A user's own config.toml is left alone."""
    path = folder / CONFIG
    if path.exists() and not path.read_bytes().startswith(_HEADING.encode()):
        return
    writer = _Writer(folder.resolve(), type(options))
    for each in declared(type(options)):
        if (
            each.in_python
            and each.name not in TYPED_ONLY
            and (value := getattr(options, each.name)) is not None
        ):
            writer.add(each, value)
    write_atomically(path, writer.text(options.command))


class _Writer:
    def __init__(self, folder: Path, options: type[Options]) -> None:
        self._folder, self._options = folder, options
        self._values: dict[str, Any] = {}
        self._implied: dict[str, Any] = {}
        """What an object in one option says about others."""
        self._plugins = [str(path) for path in LOADED]
        self._notes: list[str] = []

    def add(self, each: Option, value: Any) -> None:
        if each.flag is False:
            if isinstance(value, int | float):
                self._notes.append(f"Python was also given {each.name}={value}, which has no flag.")
            return
        # Two options of `score` are spelt archs, so the one that is a flag goes by its Python name.
        key = each.name if each.flag and each.in_python else key_of(each)
        if takes_list(each):
            items = value if isinstance(value, list | tuple | Mapping) else [value]
            if isinstance(items, Mapping):
                self._values[key] = [f"{name}={self._plain(each, item)}" for name, item in items.items()]
            else:
                self._values[key] = [self._plain(each, item) for item in items]
        else:
            self._values[key] = self._plain(each, value)

    def text(self, command: str) -> str:
        values = {"command": command, **self._values, "out": str(self._folder)}
        values |= {key: value for key, value in self._implied.items() if key not in values and value}
        if self._plugins:
            values["plugin"] = list(dict.fromkeys(self._plugins))
        notes = [f"{_HEADING} Repeat or resume with: robustnas {command} --config {CONFIG}"]
        if self._plugins or any(".py:" in str(value) for value in values.values()):
            notes[0] += " --trust-code"
        notes += [f"# {note}" for note in dict.fromkeys(self._notes)]
        return "\n".join(notes) + "\n" + tomli_w.dumps(values)

    def _plain(self, each: Option, value: Any) -> Any:
        if value is None:
            return "-"
        if isinstance(value, str | os.PathLike):
            return self._text(each, os.fspath(value))
        if isinstance(value, Mapping) and each.name != "data":
            value = list(value.values())
        if isinstance(value, list | tuple | range) and each.name != "data":
            items = [self._plain(each, item) for item in value]
            return "x".join(map(str, items)) if each.name == "image_size" else items
        if isinstance(value, Settings):
            return self._settings(each, value)
        if inspect.isfunction(value) or inspect.isclass(value):
            self._note_source(each, value)
            return value.__name__
        if isinstance(value, int | float) or getattr(value, "ndim", None) in (0, 1):
            return value.tolist() if hasattr(value, "tolist") else value
        return self._object(each, value)

    def _text(self, each: Option, text: str) -> str:
        words = {fold_name(word) for word in re.findall(r"[\w-]+", text)}
        for _, name, component in plugins():
            if fold_name(name) in words:
                self._note_source(each, component)
        # A path is made absolute, so that the file works from anywhere, unless a folder is tied to its text.
        may_be_path = each.resume != "changed" and re.search("Path|Data|ModelLike", each.annotation)
        if may_be_path and (os.path.exists(text) or os.path.exists(text.partition(":")[0])):  # noqa: PTH110
            return str(Path.cwd() / text)
        return text

    def _settings(self, each: Option, value: Settings) -> str:
        registry = registry_of(value)
        if registry is None:  # a recipe, whose threats have settings of their own, which one text cannot hold
            stated = {key: item for key, item in jsonable(value.stated()).items() if item is not None}
            write_atomically(self._folder / RECIPE, tomli_w.dumps({"base": "pgd", **stated}))
            return str(self._folder / RECIPE)
        self._note_source(each, getattr(value, "function", type(value)))
        nested = {key: item for key, item in value.stated().items() if item is not None and key != "function"}
        if each.name != "evaluator" or not type(value).__module__.startswith("robustnas."):
            return registry.spec(value)
        flags, others = {option.name: option for option in declared(self._options)}, []
        for key, item in nested.items():  # most settings of a built-in evaluator are flags too
            if key in flags and "table" in flags:
                self._implied[key_of(flags[key])] = self._plain(flags[key], item)
            else:
                others.append(f"{key}={typed_value(item)}")
        return ":".join([registry.name(value), *others])

    def _object(self, each: Option, value: Any) -> str:
        """A loaded data set or an earlier result is named by where it came from."""
        if isinstance(value, Dataset) and value.location is not None:
            if value.split_seed != 0:
                self._notes.append("data was loaded with a split_seed, which no flag sets.")
            self._implied["image-size"] = "x".join(map(str, value.image_shape[1:]))
            return value.location
        if isinstance(saved := getattr(value, "out", None) or getattr(value, "model", None), Path):
            return self._text(each, str(saved.parent if saved.is_file() else saved))
        if hasattr(value, "best") and hasattr(value, "skeleton"):
            self._implied |= {"cells": value.skeleton.cells, "channels": value.skeleton.channels}
            return str(value.best.arch)
        self._notes.append(f"{key_of(each)} was a Python object, which a file cannot hold. Fill it in.")
        return f"<{type(value).__name__}>"

    def _note_source(self, each: Option, code: Any) -> None:
        """Name the file of a user's class or function as a plug-in, if loading it only defines things."""
        module = inspect.getmodule(code)
        if module is not None and module.__name__.startswith(("robustnas.", "robustnas_plugin_")):
            return
        with contextlib.suppress(AttributeError, OSError, TypeError):
            path = Path(inspect.getfile(module)).resolve()  # type: ignore[arg-type]
            if {"site-packages", "dist-packages"} & set(path.parts):
                return
            is_guarded = code.__module__ != "__main__" or b"__main__" in path.read_bytes()
            if is_guarded and "<" not in code.__qualname__:
                self._plugins.append(str(path))
                return
        self._notes.append(
            f"{key_of(each)} uses {code.__name__}, which was defined in a script, a notebook or a function. "
            'Move it to a file of its own, and add: plugin = ["FILE.py"]'
        )
