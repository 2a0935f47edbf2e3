"""What a run's figures depend on, and what has changed when a command is repeated."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from robustnas.core.errors import excerpt, some
from robustnas.core.files import jsonable
from robustnas.core.registry import fold_name, plugins
from robustnas.runs.user_code import code_digest, is_ours, name_of

UNKNOWN = object()
"""The old default of a setting that earlier releases had but did not record, such as a digest."""

_PICTURES = ("data", "images")
_SUBJECTS = {
    "arch": "the architecture",
    "archs": "the list of architectures",
    "model": "the model",
    "models": "the list of models",
    "weights": "the model",
    "init": "the starting model",
    "supernet": "the supernet",
    "table": "the table",
    "model_code": "the model's code",
}


class Identity:
    """`settings` as JSON, with the default of each field and a digest of each piece of users' code.

    Both are keyed by dotted path, in which a named entry such as ("fgsm", attack) goes by its name.
    """

    def __init__(self, settings: Mapping[str, object], old_defaults: Mapping[str, object] | None = None):
        self.code: dict[str, str] = {}
        self._defaults: dict[str, object] = {}
        self._plugins = plugins()
        self.settings: dict[str, Any] = self._plain(settings, "")
        self._defaults |= old_defaults or {}

    def changes(self, stored: dict[str, Any], code: Mapping[str, str], growing: Collection[str]) -> list[str]:
        """How these settings differ from a folder's, in words. Lists named in `growing` may gain entries."""
        given = dict(self.settings)
        for key in growing:
            if _is_named_list(stored.get(key)) and _is_named_list(given.get(key)):
                entries = dict(given[key])
                given[key] = [[name, entries[name]] for name, _ in stored[key] if name in entries]
                if len(given[key]) < len(stored[key]):
                    given[key] = self.settings[key]
        found = [_in_words(*difference) for difference in self._differences(stored, given, "")]
        for path, value in code.items():
            if not found and self.code.get(path, value) != value:
                found.append(f"the code of {path} has changed")
        return list(dict.fromkeys(found))

    def _plain(self, value: Any, path: str) -> Any:
        if isinstance(value, BaseModel):
            if not is_ours(type(value)):
                self.code[path] = code_digest(type(value))
            for name, field in type(value).model_fields.items():
                if not field.is_required():
                    self._defaults[_join(path, name)] = field.get_default(call_default_factory=True)
                self._plain(getattr(value, name), _join(path, name))  # a dump loses the nested classes
            return _without_code(jsonable(value))
        if dataclasses.is_dataclass(value) and not callable(value):
            fields = [member for member in dataclasses.fields(value) if member.metadata.get("json", True)]
            for member in fields:
                if member.default is not dataclasses.MISSING:
                    self._defaults[_join(path, member.name)] = member.default
            value = {member.name: getattr(value, member.name) for member in fields}
        if isinstance(value, Mapping):
            return {str(key): self._plain(item, _join(path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            if _is_named_list(value):
                return [[name, self._plain(item, _join(path, name))] for name, item in value]
            return [self._plain(item, path) for item in value]
        if callable(value):
            if not is_ours(value):
                self.code[path] = code_digest(value)
            return _without_code(value)
        if isinstance(value, str):
            self._note_plugin(value, path)
        return jsonable(value)

    def _note_plugin(self, text: str, path: str) -> None:
        """A plug-in may be there by name alone, as a recipe's threat or at the start of an architecture."""
        for _, name, component in self._plugins:
            if fold_name(text.partition(":")[0].partition(" ")[0]) == fold_name(name):
                self.code[f"{path} ({name})"] = code_digest(component)

    def _differences(self, stored: Any, given: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
        if isinstance(stored, dict) and isinstance(given, dict):
            for key in stored:
                # Options, and some fields, are left out when they are at their defaults.
                absent = {} if key == "options" else jsonable(self._defaults.get(_join(path, key)))
                yield from self._differences(stored[key], given.get(key, absent), _join(path, key))
            for key in given:
                if key not in stored:
                    yield from self._added(given[key], _join(path, key))
        elif _is_named_list(stored) and _is_named_list(given):
            names = [name for name, _ in stored], [name for name, _ in given]
            if names[0] != names[1]:
                yield path, ", ".join(names[0]), ", ".join(names[1])
            else:
                yield from self._differences(dict(stored), dict(given), path)
        elif _is_named(stored) and _is_named(given) and stored[0] != given[0]:
            yield path, stored[0], given[0]
        elif _is_named(stored) and _is_named(given):
            yield from self._differences(stored[1], given[1], path)
        elif _is_list_of_dicts(stored) and _is_list_of_dicts(given) and len(stored) == len(given):
            for pair in zip(stored, given, strict=True):
                yield from self._differences(*pair, path)
        elif stored != given:
            yield path, stored, given

    def _added(self, given: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
        """A setting that the folder lacks conflicts unless it asks for what earlier releases did."""
        default = self._defaults.get(path, UNKNOWN if path.startswith("data.") else None)
        if path in self._defaults and default is None:
            yield from self._differences(None, given, path)
        elif default is None and isinstance(given, dict):
            yield from self._differences({}, given, path)
        elif default is None:
            if given or (path.startswith("options.") and given is not None):
                yield path, None, given
        elif default is not UNKNOWN:
            yield from self._differences(_without_code(jsonable(default)), given, path)


def _join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _without_code(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_code(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_code(item) for item in value]
    return {"function": name_of(value)} if callable(value) else value


def _is_named(value: Any) -> bool:
    if not (isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)):
        return False
    return isinstance(value[1], dict | BaseModel) or callable(value[1])


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_named, value))


def _is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _in_words(path: str, stored: Any, given: Any) -> str:
    first, last = path.partition(".")[0], path.rpartition(".")[2]
    if first in _PICTURES and isinstance(stored, str) and isinstance(given, str):
        return f"the pictures changed ({last})" if last != first else "the pictures changed"
    if last in _SUBJECTS and None not in (stored, given):
        is_short_text = last == "arch" and max(len(str(stored)), len(str(given))) <= 60
        if not is_short_text:
            return f"{_SUBJECTS[last]} changed"
    if first == "options" and path.count(".") == 1:
        path = "--" + last.replace("_", "-")
    return f"{path} is {_shown(stored, last)} there and {_shown(given, last)} now"


def _shown(value: Any, name: str) -> str:
    if value is None:
        return "not set"
    if name == "eps" and isinstance(value, float) and 0 < value < 1 and round(value * 255, 6).is_integer():
        return excerpt(f"{round(value * 255)}/255")
    return excerpt(some(value) if isinstance(value, list) else value)
