"""What a program may rely on. `released/` holds what `surface()` returned in each release."""

import dataclasses
import inspect
import typing

import pydantic
import typer

import robustnas
from robustnas.attacks.base import ATTACKS
from robustnas.cli.main import app
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES
from robustnas.strategies.base import STRATEGIES


def arguments(function):
    """Each argument's position, if it has one, and its default."""
    found = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind == each.KEYWORD_ONLY else f"position {position}"
        found[each.name] = f"{where}, " + ("required" if each.default is each.empty else repr(each.default))
    return found


def json_keys(annotation, prefix=""):
    if not dataclasses.is_dataclass(annotation):
        return [key for inner in typing.get_args(annotation) for key in json_keys(inner, prefix)]
    keys = []
    for field in dataclasses.fields(annotation):
        if not field.metadata.get("json", True):
            continue
        keys.append(prefix + field.name)
        if prefix.count(".") < 3:
            keys += json_keys(field.type, f"{prefix}{field.name}.")
    return keys


def described(value):
    if typing.get_origin(value) or inspect.ismodule(value):
        return {}
    if not inspect.isclass(value):
        return {"arguments": arguments(value), "keys": json_keys(inspect.signature(value).return_annotation)}
    ours = [base for base in value.__mro__ if base.__module__.startswith("robustnas")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names = sorted(name for name in names if not name.startswith(("_", "model_")))
    methods = [name for name in names if inspect.isfunction(getattr(value, name, None))]
    if not issubclass(value, Exception | pydantic.BaseModel):
        methods.append("__init__")
    return {"attributes": names, "methods": {name: arguments(getattr(value, name)) for name in methods}}


def surface():
    commands = typer.main.get_command(app).commands
    return {
        "python": {name: described(getattr(robustnas, name)) for name in dir(robustnas) if name[0] != "_"},
        "flags": {
            name: [
                flag for each in command.params for flag in each.opts + each.secondary_opts if "--" in flag
            ]
            for name, command in commands.items()
        },
        "names": {kind: list(names) for kind, names in robustnas.names().items()},
        "settings": {
            f"{registry.kind} {name}": list(registry.lookup(name).model_fields)
            for registry in (ATTACKS, PROXIES, SPACES, STRATEGIES)
            for name in registry.names()
        },
    }
