"""Validated settings, and the `name:key=value:key=value` text that users type for them."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from robustnas.core import limits
from robustnas.core.errors import UsageError, excerpt, unknown


def _fraction(value: object) -> object:
    if isinstance(value, str) and "/" in value:
        above, _, below = value.partition("/")
        with contextlib.suppress(ValueError, ZeroDivisionError):
            return float(above) / float(below)
    return value


def _items(value: object) -> object:
    return [item.strip() for item in value.split("+") if item.strip()] if isinstance(value, str) else value


Amount = Annotated[float, BeforeValidator(_fraction), Field(ge=0, allow_inf_nan=False)]
"""A finite number, zero or more, that may be typed as a fraction such as 8/255."""

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Share = Annotated[Amount, Field(le=1)]
Joined = BeforeValidator(_items)
"""Marks a tuple that may be typed as `a+b+c`."""


class Settings(BaseModel):
    """Base of everything that users configure: attacks, proxies, spaces, strategies and recipes."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Validate `values`. Errors name `owner` and the setting at fault."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0]) if fault["loc"] else ""
            if fault["type"] == "extra_forbidden":
                raise unknown(f"setting of {owner}", key, cls.model_fields) from None
            place = f"{key}={excerpt(fault['input'])}: " if key else ""
            raise UsageError(f"In {owner}, {place}{fault['msg'].removeprefix('Value error, ')}.") from None

    def stated(self) -> dict[str, Any]:
        """The settings that were given, as opposed to left at their defaults."""
        return {
            name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set
        }

    def changed(self, values: Mapping[str, Any], owner: str) -> Self:
        return self.checked({**self.model_dump(exclude_unset=True), **values}, owner)


def parse_spec(text: str) -> tuple[str, dict[str, str]]:
    """Split `pgd-linf:eps=8/255:steps=20` into its name and its settings."""
    if len(text) > limits.SPEC_LENGTH:
        raise UsageError(f"{excerpt(text)} is longer than the limit of {limits.SPEC_LENGTH} characters.")
    name, *pairs = text.split(":")
    return name.strip(), parse_pairs(pairs, text)


def typed_value(value: object) -> str:
    """A setting's value as it is written after the equals sign."""
    if isinstance(value, tuple | list):
        return "+".join(map(typed_value, value))
    if isinstance(value, float) and 0 < value < 1 and len(repr(value)) > 10:
        steps = round(value * 255)
        if steps / 255 == value:
            return f"{steps}/255"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def parse_pairs(pairs: list[str], context: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip().lower().replace("-", "_")
        if not (key and equals and value.strip()):
            raise UsageError(f"In {excerpt(context)}, write {excerpt(pair)} as key=value.")
        if key in values:
            raise UsageError(f"In {excerpt(context)}, {excerpt(key)} is set twice. Keep one.")
        values[key] = value.strip()
    return values


def split_names(names: str | Sequence[str], kind: str) -> list[str]:
    """The distinct items of a list, or of a text with commas."""
    items = [item.strip() for item in (names.split(",") if isinstance(names, str) else names)]
    if not any(items):
        raise UsageError(f"Name at least one {kind}.")
    return list(dict.fromkeys(item for item in items if item))
