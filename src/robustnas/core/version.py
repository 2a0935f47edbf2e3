"""The package's version, and those of the libraries that a result depends on."""

import platform
from importlib import metadata

VERSION = "0.1.0"


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "pyautoattack")}
    return {"robustnas": VERSION, "python": platform.python_version(), **libraries}
