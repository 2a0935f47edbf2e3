"""What a run's figures depend on, and what has changed when a command is repeated."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from robustnas.core.errors import excerpt, format_list
from robustnas.core.files import jsonable
from robustnas.core.registry import fold_name, plugins
from robustnas.runs.user_code import code_digest, is_ours, name_of

_SUBJECTS = {
    "arch": "the architecture",
    "archs": "the list of architectures",
    "model": "the model",
    "models": "the list of models",
    "starting_weights": "the starting weights",
    "supernet": "the supernet",
    "table": "the table",
    "model_code": "the model's code",
}
"""Settings whose values are digests or long texts, and so are not quoted in messages."""


class Identity:
    """`settings` as JSON, with the default of each field and a digest of each piece of users' code.

    Both are keyed by dotted path, in which a named entry such as ("fgsm", attack) goes by its name.
    """

    def __init__(self, settings: Mapping[str, object]) -> None:
        self.code: dict[str, str] = {}
        self._defaults: dict[str, object] = {}
        self._plugins = plugins()
        self.settings: dict[str, Any] = self._plain(settings, "")

    def changes(self, manifest: Mapping[str, Any], growing: Collection[str]) -> list[str]:
        """How these settings differ from a folder's, in words. Lists named in `growing` may gain entries.

        A field that the folder lacks counts as being at its default.
        """
        stored, given = manifest["settings"], dict(self.settings)
        for key in growing:
            entries = dict(given[key])
            if all(name in entries for name, _ in stored[key]):
                given[key] = [[name, entries[name]] for name, _ in stored[key]]
        there, now = dict(_leaves(stored, "")), dict(_leaves(given, ""))
        found: dict[str, str] = {}
        for path in there | now:
            default = jsonable(self._defaults.get(path))
            values = there.get(path, default), now.get(path, default)
            is_covered = any(
                f"{path}.".startswith(f"{each}.") for each in (*found, *manifest.get("unrecorded", ()))
            )
            if values[0] != values[1] and not is_covered:
                found[path] = _in_words(path, *values)
        edited = [path for path, value in manifest["code"].items() if self.code.get(path, value) != value]
        return list(dict.fromkeys(found.values())) or [f"the code of {path} has changed" for path in edited]

    def _plain(self, value: Any, path: str) -> Any:
        if isinstance(value, BaseModel):
            if not is_ours(type(value)):
                self.code[path] = code_digest(type(value))
            fields = type(value).model_fields
            for name, field in fields.items():
                if not field.is_required():
                    self._defaults[_join(path, name)] = field.get_default(call_default_factory=True)
            value = {name: getattr(value, name) for name in fields}
        elif dataclasses.is_dataclass(value) and not callable(value):
            members = dataclasses.fields(value)
            for member in members:
                if member.default is not dataclasses.MISSING:
                    self._defaults[_join(path, member.name)] = member.default
            value = {member.name: getattr(value, member.name) for member in members}
        if isinstance(value, Mapping):
            return {str(key): self._plain(item, _join(path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            if _is_named_list(value):
                return [[name, self._plain(item, _join(path, name))] for name, item in value]
            return [self._plain(item, path) for item in value]
        if callable(value):
            if not is_ours(value):
                self.code[path] = code_digest(value)
            return {"function": name_of(value)}
        if isinstance(value, str):
            self._note_plugin(value, path)
        return jsonable(value)

    def _note_plugin(self, text: str, path: str) -> None:
        """A plug-in may be there by name alone, as a recipe's threat or at the start of an architecture."""
        for _, name, component in self._plugins:
            if fold_name(text.partition(":")[0].partition(" ")[0]) == fold_name(name):
                self.code[f"{path} ({name})"] = code_digest(component)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each plain value with its dotted path. A component's name comes before its settings."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, _join(path, key))
    elif _is_named_list(value):
        yield path, [name for name, _ in value]
        yield from _leaves(dict(value), path)
    elif _is_named(value):
        yield path, value[0]
        yield from _leaves(value[1], path)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        yield from _leaves(dict(enumerate(value, start=1)), path)
    else:
        yield path, value


def _join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _is_named(value: Any) -> bool:
    if not (isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)):
        return False
    return isinstance(value[1], dict | BaseModel) or callable(value[1])


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_named, value))


def _in_words(path: str, stored: Any, given: Any) -> str:
    first, last = path.partition(".")[0], path.rpartition(".")[2]
    if first in ("data", "images") and isinstance(stored, str) and isinstance(given, str):
        return "the images changed, or their labels" + ("" if last == first else f" ({last})")
    is_short_text = last == "arch" and max(len(str(stored)), len(str(given))) <= 60
    if last in _SUBJECTS and None not in (stored, given) and not is_short_text:
        return f"{_SUBJECTS[last]} changed"
    if first == "options":
        path = "--" + last.replace("_", "-")
    return f"{path} is {_shown(stored, last)} there and {_shown(given, last)} now"


def _shown(value: Any, name: str) -> str:
    if value is None:
        return "not set"
    if name == "eps" and isinstance(value, float) and 0 < value < 1 and round(value * 255, 6).is_integer():
        return excerpt(f"{round(value * 255)}/255")
    return excerpt(format_list(value) if isinstance(value, list) else value)
