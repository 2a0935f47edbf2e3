"""The package's version, and those of the libraries that a result depends on."""

import platform

VERSION = "0.2.0"


def versions() -> dict[str, str]:
    from importlib import metadata  # slow to import, and --help does not need it

    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "pyautoattack")}
    return {"robustnas": VERSION, "python": platform.python_version(), **libraries}
