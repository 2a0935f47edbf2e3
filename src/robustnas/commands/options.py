"""How an option is declared. Its flag, its argument, its help and its part in resuming all follow."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, dataclass
from typing import Any, ClassVar, Literal, ParamSpec, TypeVar, cast, dataclass_transform

from robustnas.core.errors import check_range

Resume = Literal["changed", "always", "resolved", "free"]
"""An option's part in the settings that a run folder is tied to.

changed: recorded as typed, unless it has its default.
always: recorded as typed.
resolved: the pipeline records what it leads to, such as the recipe that `--epochs` changes.
free: it cannot change a result, so a resume may change it.
"""
_PLAIN_TYPES = {"int": int, "float": float, "bool": bool}


@dataclass(frozen=True)
class Option:
    """One option of one command. `option` describes the fields."""

    name: str
    annotation: str
    default: Any
    help: str
    in_python: bool = True
    resume: Resume = "changed"
    between: tuple[float, float] | None = None
    kind: Any = None
    flag: str | Literal[False] | None = None
    argument: bool = False
    required: bool = False
    metavar: str | None = None
    shown_default: str | None = None
    panel: str | None = None

    @property
    def spelling(self) -> str:
        """How messages and the command line write it."""
        return self.flag or "--" + self.name.replace("_", "-")

    @property
    def flag_type(self) -> Any:
        return self.kind or _PLAIN_TYPES.get(self.annotation.removesuffix(" | None"), str)


def option(
    help: str | None = None,
    *,
    default: Any = MISSING,
    kw_only: bool = True,
    init: bool = True,
    resume: Resume | None = None,
    between: tuple[float, float] | None = None,
    kind: Any = None,
    flag: str | Literal[False] | None = None,
    argument: bool | None = None,
    required: bool | None = None,
    metavar: str | None = None,
    shown_default: str | None = None,
    panel: str | None = None,
) -> Any:
    """Declare a field of an `Options` class. To declare an inherited one again, give only what differs.

    Args:
        help: Shown by `--help`, by `help()` and in the reference.
        default: Without one, the option is required. An inherited default must be repeated, for mypy.
        kw_only: False lets Python callers give it by position.
        init: False keeps it out of Python. The command's summary gets it as a keyword.
        resume: See `Resume`.
        between: The least and the greatest value allowed.
        kind: Its type on the command line, such as `list[str]`. By default int, float, bool or else str.
        flag: Its flag, if that is not its name. False keeps it off the command line.
        argument: Whether the command line takes it by position.
        required: Whether the command line needs it although Python has a default.
        metavar: What `--help` calls its value.
        shown_default: What a default of None means, in words.
        panel: The heading that `--help` lists it under.
    """
    details = {
        "help": help,
        "resume": resume,
        "between": between,
        "kind": kind,
        "flag": flag,
        "argument": argument,
        "required": required,
        "metavar": metavar,
        "shown_default": shown_default,
        "panel": panel,
    }
    given = {key: value for key, value in details.items() if value is not None}
    return dataclasses.field(default=default, kw_only=kw_only, init=init, metadata=given)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(option,))
class Options:
    """A group of options, or all those of a command, which inherits the groups that it shares.

    A command's docstring is its `--help` text.
    """

    command: ClassVar[str]
    function: ClassVar[str]
    """The name of the public function that does the command's work."""
    examples: ClassVar[tuple[str, ...]] = ()
    """Command lines for `--help`, without the leading `robustnas COMMAND`."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)

    def __post_init__(self) -> None:
        for each in declared(type(self)):
            if each.between and each.in_python:
                check_range(each.spelling, getattr(self, each.name), *each.between)

    @classmethod
    def resumed(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call, as they are to be understood."""
        return values

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Surrounds the command."""
        yield

    def values(self, *groups: "type[Options]") -> dict[str, Any]:
        """The options of `groups` by name, to make another command's options from."""
        return {each.name: getattr(self, each.name) for group in groups for each in declared(group)}

    def identity(self) -> dict[str, object]:
        """The settings that tie a run folder as they were typed."""
        typed = [(each, getattr(self, each.name)) for each in declared(type(self)) if each.in_python]
        settings = {each.name: value for each, value in typed if each.resume == "always"}
        changed = {
            each.name: value for each, value in typed if each.resume == "changed" and value != each.default
        }
        return settings | {"options": changed} if changed else settings


def declared(group: type[Options]) -> tuple[Option, ...]:
    """The options of a class: its own, then each group's in the order that it inherits them."""
    history: dict[str, list[dataclasses.Field[Any]]] = {}
    for owner in group.__mro__:
        for name, field in vars(owner).get("__dataclass_fields__", {}).items():
            if name in inspect.get_annotations(owner):
                history.setdefault(name, []).append(field)
    options = []
    for name, fields in history.items():
        details = {key: value for field in reversed(fields) for key, value in field.metadata.items()}
        latest = fields[0]
        annotation = latest.type if isinstance(latest.type, str) else inspect.formatannotation(latest.type)
        options.append(Option(name, annotation, latest.default, in_python=latest.init, **details))
    return tuple(options)


def flags_of(*groups: type[Options]) -> list[Option]:
    """The options of `groups` that the command line has, each once."""
    found: dict[str, Option] = {}
    for each in (each for group in groups for each in declared(group) if each.flag is not False):
        found.setdefault(each.name, each)
    return list(found.values())


Arguments = ParamSpec("Arguments")
Given = TypeVar("Given", bound=Options)
Result = TypeVar("Result")


def command(
    group: Callable[Arguments, Given],
) -> Callable[[Callable[[Given], Result]], Callable[Arguments, Result]]:
    """Turn `work(options)` into a public function whose arguments are the fields of `group`."""
    kind = cast("type[Options]", group)
    options = {each.name: each for each in declared(kind) if each.in_python}
    parameters = inspect.signature(group).parameters
    positional = [name for name, each in parameters.items() if each.kind != each.KEYWORD_ONLY]
    names = list(dict.fromkeys([*positional, *options]))

    def decorate(work: Callable[[Given], Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(work).replace(parameters=[parameters[name] for name in names])

        @functools.wraps(work, assigned=("__module__", "__name__", "__qualname__"))
        def public(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            from robustnas.core import notices, results

            try:
                values = signature.bind(*arguments, **keywords).arguments
            except TypeError as error:
                raise TypeError(f"{work.__name__}() {error}") from None
            given = cast(Given, kind(**kind.resumed(dict(values))))
            with given.in_force(), notices.collecting():
                result = work(given)
                return notices.with_notices(result) if isinstance(result, results.Result) else result

        public.__doc__ = _with_arguments(inspect.getdoc(work) or "", [options[name] for name in names])
        vars(public)["__signature__"] = signature
        return public

    return decorate


def _with_arguments(docstring: str, options: list[Option]) -> str:
    """`docstring` with an Args section, before its Returns or its Example."""
    lines = ["Args:"]
    for each in options:
        default = f" By default, {each.shown_default}." if each.shown_default else ""
        text = f"{each.name}: {each.help}{default}"
        lines += textwrap.wrap(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    description, *rest = re.split(r"\n\n(?=Returns:|Raises:|Example:)", docstring, maxsplit=1)
    return "\n\n".join([description, "\n".join(lines), *rest])
