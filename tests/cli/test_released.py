"""Every public name, argument, flag and JSON key of each release is still there."""

import json
from pathlib import Path

import pytest

from tests.cli.surface import surface

RELEASES = sorted((Path(__file__).parent / "released").glob("*.json"))
CHANGED_ON_PURPOSE = {".python.run.arguments.method"}
"""Arguments with a new default. Each is still checked for its position."""


def losses(old, new, path=""):
    if isinstance(old, dict):
        for key, value in old.items():
            if key in new:
                yield from losses(value, new[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
        if path.endswith(".arguments") or ".methods." in path:
            yield from (
                f"{path}.{key} is newly required" for key in new.keys() - old if "required" in new[key]
            )
    elif isinstance(old, list):
        yield from (f"{path} has lost {item}" for item in old if item not in new)
    else:
        (old_place, old_default), (new_place, new_default) = old.split(", ", 1), new.split(", ", 1)
        if old_place not in ("keyword", new_place):
            yield f"{path} has moved from {old_place} to {new_place}"
        # None stands for a default that is worked out later.
        is_kept = old_default in ("required", new_default) or new_default == "None"
        if not is_kept and path not in CHANGED_ON_PURPOSE:
            yield f"{path} had the default {old_default}, and has {new_default}"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_public_is_lost(release):
    assert list(losses(json.loads(release.read_text("utf-8")), surface())) == []


def test_a_loss_is_noticed():
    old = {"f": {"arguments": {"a": "position 0, required", "b": "keyword, 1"}, "keys": ["x", "y"]}, "g": {}}
    arguments = {"a": "position 1, required", "b": "keyword, 2", "c": "keyword, required"}
    assert len(list(losses(old, {"f": {"arguments": arguments, "keys": ["x"]}}))) == 5
