"""Writing files so that a crash never leaves half of one, and JSON without NaN."""

import dataclasses
import functools
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import platformdirs
from pydantic import BaseModel, TypeAdapter, ValidationError

PARTIAL_PREFIX = ".partial-"
_LONGEST_INDENTED = 200_000
Value = TypeVar("Value")


def cache_folder() -> Path:
    return Path(os.environ.get("ROBUSTNAS_CACHE") or platformdirs.user_cache_dir("robustnas"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def jsonable(value: Any) -> Any:
    """`value` as plain JSON data, with None for numbers that are not finite.

    A dataclass field with `metadata={"json": False}` is left out.
    """
    if isinstance(value, BaseModel):
        return jsonable(value.model_dump())
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.metadata.get("json", True)]
        return {name: jsonable(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def from_json(kind: type[Value], content: Any) -> Value:
    """The inverse of `jsonable`, for a dataclass. Raises ValueError if `content` does not have its form."""
    adapter: TypeAdapter[Value] = _adapter(kind)  # type: ignore[arg-type]
    try:
        return adapter.validate_python(content)
    except ValidationError as error:
        for fault in error.errors():
            if fault["type"] != "float_type" or fault["input"] is not None:
                raise
            *parents, last = fault["loc"]
            functools.reduce(lambda inner, key: inner[key], parents, content)[last] = math.nan
    return adapter.validate_python(content)


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def write_json(path: Path, value: object) -> None:
    """Indented, unless it is too long for a person to read. Indenting would treble a large matrix."""
    text = json.dumps(content := jsonable(value), separators=(",", ":"))
    write_atomically(path, (text if len(text) > _LONGEST_INDENTED else json.dumps(content, indent=1)) + "\n")
