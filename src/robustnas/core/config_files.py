"""Reads the TOML files that users write: configs and recipes."""

import tomllib
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.sheets import read_text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Quote texts and fractions, as in eps = "8/255".'
        ) from None
