"""Prints pip constraints that hold each dependency in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = [requirements for name, requirements in project["optional-dependencies"].items() if name != "dev"]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        bound = re.match(r"([\w.-]+)>=([\w.]+)", requirement)
        if bound is None:
            raise SystemExit(f"Give {requirement} a lower bound in pyproject.toml.")
        print(f"{bound[1]}=={bound[2]}")
