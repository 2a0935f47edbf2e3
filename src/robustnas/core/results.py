"""What every command's result has in common: a short repr, and the forms that a notebook uses."""

import dataclasses
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_VALUE, _LONGEST_REPR = 170, 700


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """Base of the result dataclasses. Their fields are the command's JSON keys."""

    warnings: list[str] = dataclasses.field(default_factory=list)
    """Whatever may make a figure misleading."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """How the figures were obtained."""

    def __init_subclass__(cls) -> None:
        # `dataclass` writes a repr of every field, unless the class itself has one.
        if "__repr__" not in vars(cls):
            cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """The leading fields, with each long one cut down to its size."""
        shown: list[str] = []
        for field in sorted(dataclasses.fields(self), key=lambda field: field.name in ("warnings", "notes")):
            if sum(map(len, shown)) > _LONGEST_REPR:
                shown.append("...")
                break
            if field.repr:
                shown.append(f"{field.name}={_brief(getattr(self, field.name))}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_html_(self) -> str:
        return str(_notebook().html(self))

    def records(self) -> list[dict[str, Any]]:
        """The result's main table as flat rows, for `pandas.DataFrame(result.records())`."""
        return list(_notebook().rows(self))

    def plots(self) -> "dict[str, Figure]":
        """The matplotlib figures of this result, by name."""
        return dict(_notebook().plots(self))


def _notebook() -> Any:
    """Results are made in every layer, and `reports` draws them from above, so it is found by name."""
    return importlib.import_module("robustnas.reports.notebook")


def _brief(value: object) -> str:
    text = _plain(value)
    if len(text) <= _LONGEST_VALUE:
        return text
    if isinstance(value, str | Path):
        return f"{text[: _LONGEST_VALUE // 2]}...{text[-20:]}"
    if isinstance(value, list | tuple | Mapping):
        return f"<{type(value).__name__} of {len(value)}>"
    if dataclasses.is_dataclass(value) and not isinstance(value, Result):
        leading = [
            f"{each.name}={_brief(getattr(value, each.name))}" for each in dataclasses.fields(value)[:3]
        ]
        return f"{type(value).__name__}({', '.join(leading)}, ...)"
    return f"<{type(value).__name__}>"


def _plain(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_plain(item)}" for key, item in value.items()) + "}"
    return repr(str(value) if isinstance(value, Path) else value)
