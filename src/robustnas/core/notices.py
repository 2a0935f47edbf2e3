"""The one way to report a warning or a note. Each ends up in the result that is being computed."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from robustnas.core.progress import log
from robustnas.core.results import Result

AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass
class Notices:
    """Each text once, in the order reported."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Scope:
    notices: Notices
    outer: "_Scope | None"
    forwarded: tuple[str, ...]
    prefix: str = ""


_SCOPE: ContextVar[_Scope | None] = ContextVar("notices", default=None)


def warn(*texts: str) -> None:
    """Report something that may make a figure misleading. With progress on, it is printed at once."""
    for text in texts:
        _report(_SCOPE.get(), "warnings", text)


def note(*texts: str) -> None:
    """Report how a result was obtained."""
    for text in texts:
        _report(_SCOPE.get(), "notes", text)


def _report(scope: _Scope | None, kind: str, text: str) -> None:
    if scope is None:
        if kind == "warnings" and log.handlers:
            log.warning("%s", text)
    elif text not in (texts := getattr(scope.notices, kind)):
        texts.append(text)
        if kind in scope.forwarded:
            _report(scope.outer, kind, scope.prefix + text)


@contextmanager
def _scope(forwarded: tuple[str, ...], prefix: str = "") -> Iterator[Notices]:
    scope = _Scope(Notices(), _SCOPE.get(), forwarded, prefix)
    token = _SCOPE.set(scope)
    try:
        yield scope.notices
    finally:
        _SCOPE.reset(token)


@contextmanager
def collecting(*, forward: bool = True) -> Iterator[Notices]:
    """Surround the work on one result. Its warnings also reach the enclosing result, and its notes do not.

    Work that is journalled, or runs in a worker, does not `forward`. It stores what it collected in its
    record, and whoever reads the record reports that, so that a resumed run warns as an unbroken one does.
    """
    with _scope(("warnings",) if forward else ()) as notices:
        yield notices


@contextmanager
def attributed_to(name: str) -> Iterator[None]:
    """Start each text with `name`, for a result about several models."""
    with _scope(("warnings", "notes"), f"{name}: "):
        yield


def with_notices(result: AnyResult) -> AnyResult:
    """`result`, with all that the innermost `collecting` block has received."""
    warn(*result.warnings)
    note(*result.notes)
    scope = _SCOPE.get()
    if scope is None:
        return result
    return dataclasses.replace(result, warnings=[*scope.notices.warnings], notes=[*scope.notices.notes])
