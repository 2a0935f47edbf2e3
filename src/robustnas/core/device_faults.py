"""Carries the warning that a device computes wrongly from where it is found to the job's result."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from robustnas.core.progress import log

Result = TypeVar("Result")
_FOUND: ContextVar[list[str] | None] = ContextVar("device faults", default=None)


@contextmanager
def collecting_device_faults() -> Iterator[None]:
    """Around a job. One that another job calls shares its list."""
    found = _FOUND.get()
    token = _FOUND.set([] if found is None else found)
    try:
        yield
    finally:
        _FOUND.reset(token)


def report_device_fault(warning: str | None) -> None:
    """It is logged at once too, since the result may be hours away."""
    found = _FOUND.get()
    if warning is not None and warning not in (found or ()):
        log.warning(warning)
        if found is not None:
            found.append(warning)


def with_device_faults(result: Result) -> Result:
    """`result`, with those found so far at the head of its `warnings`, if it has such a field."""
    given: Any = result
    if not (dataclasses.is_dataclass(result) and hasattr(result, "warnings")):
        return result
    new = [warning for warning in _FOUND.get() or () if warning not in given.warnings]
    return dataclasses.replace(given, warnings=[*new, *given.warnings]) if new else result
