"""The package's exceptions, and the wording that their messages share."""

import contextlib
import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class RobustNASError(Exception):
    """Base of every error that the package raises on purpose."""


class UsageError(RobustNASError, ValueError):
    """The caller's input is wrong. The message names the cause and the remedy."""


class MeasurementError(RobustNASError):
    """A network could not be measured. It is recorded as a failure, never as a number."""


class RobustnessWarning(UserWarning):
    """A figure may not mean what it seems to."""


def excerpt(value: object, length: int = 60) -> str:
    """`value` quoted for a message, cut short if it is long."""
    text = str(value)
    return repr(text if len(text) <= length else text[:length] + "...")


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def format_list(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    choices = list(known)
    close = difflib.get_close_matches(str(name)[:100].lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(
        f"Unknown {kind} {excerpt(name)}.{hint} Choose from: {format_list(choices, 60) or 'none'}."
    )


def check_range(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise UsageError(f"{name} is {value}, but it must be between {low:,} and {high:,}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {module}. Install the '{extra}' extra: pip install '.[{extra}]' in the checkout."
        ) from error


def as_number(value: object, name: str) -> float:
    """What a user's function returned, as a float. A tensor or array of one element will do."""
    if not isinstance(value, str | bytes):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return float(value.item() if hasattr(value, "item") else value)  # type: ignore[arg-type]
    raise UsageError(f"{name} must be one number, but it is {excerpt(value)}.")
