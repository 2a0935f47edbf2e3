"""Upgrades what earlier releases stored, as it is read. No other module knows the older formats.

Format 1 has no checksums, and splits data by position. Format 1b, whose files also say 1, has checksums,
splits by content and traced models. `data/frozen.py` reproduces the pixels and splits of both, and is
selected by the `reader` that this module writes into a manifest or a model's provenance.
"""

import contextlib
import copy
import json
import shlex
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import safetensors

from robustnas.core.errors import UsageError
from robustnas.core.resizing import IMAGENET_CROP, STRETCH
from robustnas.core.seeds import digest

FORMAT = 2
Json = dict[str, Any]

_STARTED_IN = "started_in_format"
"""Stays in an upgraded manifest, whose folder may still hold records of that format."""
_FORMAT_1_FINGERPRINT_LENGTH = 16
_SEMANTIC = ("hue", "saturation", "rotation", "brightness", "contrast")
_UNRECORDED_IN_FORMAT_1 = ["data.validation", "model_code", "class_order"]


def check_format(stored: Mapping[str, Any], path: Path) -> None:
    if isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise UsageError(f"{path} has format {stored['format']}, from a newer release. Upgrade robustnas.")


def _reader_of(fingerprint: object) -> str:
    """A folder of format 1b read its data as format 1 did if it started from a model of that format."""
    return "1" if isinstance(fingerprint, str) and len(fingerprint) == _FORMAT_1_FINGERPRINT_LENGTH else "1b"


# Run folders


def manifest(stored: Json) -> Json:
    """The content of `run.json`."""
    if stored["format"] == FORMAT:
        return stored
    upgraded, started_in = copy.deepcopy(stored), "1b" if stored.get("checksums") else "1"
    settings = upgraded["settings"]
    upgraded.setdefault("identity", digest(stored["kind"], settings)[:16])
    upgraded.setdefault("code", {})
    upgraded.pop("checksums", None)
    data = settings.get("data")
    reader = _reader_of(data.get("train") if isinstance(data, dict) else settings.get("images"))
    upgraded |= {"format": FORMAT, _STARTED_IN: started_in, "reader": reader}
    upgraded["unrecorded"] = ["class_names", "attacks"] if stored["kind"] == "run" else ["class_names"]
    for name, attack in settings.get("attacks", ()):
        if _without_grid(name) != name:
            attack["grid"] = 0
    if settings.get("strategy") is not None:
        settings["strategy"] = _as_it_was(settings["strategy"], started_in)
    if started_in == "1":
        upgraded["unrecorded"] += _UNRECORDED_IN_FORMAT_1
        if _ignored_threats(upgraded):
            upgraded["unrecorded"].append("recipe.threats")
    return upgraded


def _without_grid(attack: str) -> str:
    """Semantic attacks of several steps tried no grid of values first."""
    name, *settings = attack.split(":")
    return f"{attack}:grid=0" if name in _SEMANTIC and "steps=1" not in settings else attack


def _ignored_threats(folder: Json) -> bool:
    return folder["kind"] == "train" and "multi" not in folder["settings"].get("recipe", {}).values()


def _as_it_was(strategy: Any, started_in: str) -> Any:
    """With the later settings of a strategy turned off. `strategy` is typed, stored or an object."""
    later = {"es-crna-me": "joint"} | ({"bayes": "warm"} if started_in == "1" else {})
    if isinstance(strategy, str):
        key = later.get(strategy.partition(":")[0].strip().lower().replace("_", "-"))
        return f"{strategy}:{key}=false" if key and f"{key}=" not in strategy else strategy
    if isinstance(strategy, list):
        name, settings = strategy
        return [name, {later[name.lower()]: False} | settings] if name.lower() in later else strategy
    changes = {key: False for key in later.values() if hasattr(strategy, key)}
    return strategy.model_copy(update=changes) if changes else strategy


def options(folder: Json, given: Json) -> Json:
    """The arguments of a command that resumes `folder`, rewritten to mean what they did when it began."""
    if _STARTED_IN not in folder:
        return given
    kind, settings, changes = folder["kind"], folder["settings"], dict[str, Any]()
    if kind == "run" and given.get("method") is None and settings.get("method") == "proxy":
        changes["method"] = "proxy"
    if kind == "search" and given.get("strategy") is None:
        changes["strategy"] = "random"
    if kind == "run" and settings.get("method") == "es-crna-me":
        usual = {"space": "darts", "evaluator": "supernet", "strategy": "es-crna-me"}
        changes |= {key: value for key, value in usual.items() if given.get(key) is None}
    if (strategy := (given | changes).get("strategy")) is not None:
        changes["strategy"] = _as_it_was(strategy, folder[_STARTED_IN])
    if kind == "correlate":
        changes |= {"rows": given.get("rows") or "all", "data": given.get("data", "fashion-mini")}
    if kind in ("run", "train") and given.get("calibrate") is None:
        changes["calibrate"] = False
    if kind == "run" and given.get("tradeoff") is None:
        changes["tradeoff"] = "none"
    # Trained weights have always defaulted to `finetune`, whose selection is balanced.
    was_fast = settings.get("recipe", {}).get("selection") != "balanced"
    if kind in ("train", "compare") and given.get("recipe") is None and was_fast:
        changes["recipe"] = "fast"
    if kind == "run" and given.get("attacks") is None:
        recipe = settings["recipe"]
        names = ["cw-linf" if recipe.get("selection") == "balanced" or recipe.get("smoothing") else "clean"]
        names += recipe["threats"] if recipe["objective"] == "multi" else []
        changes["attacks"] = {name: _without_grid(name) for name in names}
    if kind in ("train", "compare", "evaluate") and "corrupted" not in settings:
        changes |= _stored_attacks(folder, given)
    if folder[_STARTED_IN] == "1":
        changes |= _options_of_format_1(folder, given)
    return given | changes


def _stored_attacks(folder: Json, given: Json) -> Json:
    """The default attacks and their default radius have changed, so the stored ones are spelled out."""
    stored, radii = {}, []
    for name, settings in folder["settings"]["attacks"]:
        text = _without_grid(name.removesuffix(" (transferred)"))
        is_linf = "eps" in settings and _radius_text(text, settings).startswith("l∞")
        stored[name] = f"{text}:eps={settings['eps']!r}" if is_linf and "eps=" not in text else text
        radii += [settings["eps"]] if is_linf else []
    attacks, suite, eps = given.get("attacks"), given.get("suite"), given.get("eps")
    if isinstance(attacks, str | list | tuple) and eps is None:
        names = [each.strip() for each in attacks.split(",")] if isinstance(attacks, str) else attacks
        is_text = all(isinstance(name, str) for name in names)
        return {"attacks": {name: stored.get(name, name) for name in names if name}} if is_text else {}
    if attacks is not None or not radii:
        return {}
    if suite is not None and "quick" not in str(suite):
        is_single = isinstance(suite, str) and "," not in suite and "eps=" not in suite
        keeps_radius = is_single and (eps is None or folder[_STARTED_IN] == "1")
        return {"suite": f"{suite}:eps={radii[0]!r}"} if keeps_radius else {}
    if folder["kind"] != "evaluate":  # another --eps changes the recipe, and is refused for that
        return {"attacks": stored, "suite": None}
    with contextlib.suppress(ValueError, ZeroDivisionError):
        if eps is None or float(Fraction(eps)) in radii:
            return {"attacks": stored, "suite": None, "eps": None}
    return {}


def _options_of_format_1(folder: Json, given: Json) -> Json:
    kind, changes = folder["kind"], dict[str, Any]()
    if _ignored_threats(folder):
        changes["threats"] = None
    # --cells and --channels also resized the networks of earlier searches.
    sizes = "".join(f":{key}={given[key]}" for key in ("cells", "channels") if given.get(key) is not None)
    if kind == "compare" and sizes and isinstance(given.get("archs"), list):
        changes["archs"] = {str(arch): f"{arch}{sizes}" for arch in given["archs"]}
        changes |= {"cells": None, "channels": None}
    return changes


def result(folder: Json, stored: Json) -> Json:
    """The content of `result.json`, with what format 1 left out taken from the folder's settings."""
    kind, settings = folder["kind"], folder["settings"]
    if folder.get(_STARTED_IN) != "1":
        return stored
    if kind == "search":
        return {"evaluator": settings["evaluator"]} | stored
    if kind == "transfer":
        return {"settings": settings["attack"][1]} | stored
    if kind == "compare":
        return {"radii": {name: _radius_text(name, each) for name, each in settings["attacks"]}} | stored
    return stored


def _radius_text(attack: str, settings: Json) -> str:
    if (eps := settings.get("eps")) is None:
        return ""
    if "l2" in (attack.partition(":")[0][-2:], settings.get("norm")):
        return f"l2 {eps:g}"
    return f"ε {eps:g}" if attack.startswith(_SEMANTIC) else f"l∞ {255 * eps:g}/255"


# Journals


def may_lack_checksum(folder: Json) -> bool:
    return folder.get(_STARTED_IN) == "1"


def journal_record(folder: Json, record: Json) -> Json:
    """One line of any journal in `folder`. A malformed one raises LookupError, TypeError or ValueError."""
    if record.get("format") == FORMAT:
        return record
    if "parts" in record:
        return _evaluated_batch(record)
    if "verdicts" in record:  # each name was followed by a digest of the attack's settings
        return record | {
            "verdicts": {key.rpartition(" ")[0]: each for key, each in record["verdicts"].items()}
        }
    if "correct" in record and "size" not in record:
        return record | {"size": None, "basis": None}
    if "row" in record:
        return record | {"row": {"seed": folder["settings"]["seed"]} | record["row"]}
    if "ms" in record:
        return {"device": "an unrecorded device", "threads": 1} | record
    return record


def _evaluated_batch(record: Json) -> Json:
    """Format 1 has no predictions and no basis, so the record holds only if a clean pass agrees with it."""
    parts = record["parts"]
    texts = {kind: [text for part in parts for text in part.get(kind, ())] for kind in ("notes", "warnings")}
    verdicts = {
        name: {"survived": "".join(part["attacks"][name] for part in parts), **texts}
        for name in parts[0]["attacks"]
    }
    clean = "".join(part["clean"] for part in parts)
    unknown: Json = {"basis": None, "labels": [], "predicted": [], "outputs": 0}
    return {"start": record["start"], "clean": clean, "verdicts": verdicts, **unknown}


# Models, checkpoints and supernets


def is_wiped(stored: Json, tensors: Mapping[str, Any]) -> bool:
    """For a file without a checksum. Format 1 started no layer at zero, so one that is zero is damage."""
    weights = (tensor for name, tensor in tensors.items() if not name.startswith("momentum/"))
    return stored.get("format") == FORMAT or any(each.ndim > 1 and not each.any() for each in weights)


def header(stored: Json, path: Path) -> Json:
    """The details in the header of the safetensors file at `path`."""
    if stored.get("format") != 1:
        return stored
    upgraded = copy.deepcopy(stored)
    if isinstance(card := upgraded.get("card"), dict):
        folder = _manifest_beside(path)
        card |= {"data": _provenance(card, folder), "resizing": _resizing(card)}
        if "training" not in card:
            card["training"] = _training_of_format_1(card, folder, path.parent)
    if isinstance(history := upgraded.get("history"), dict):
        upgraded.pop("training", None)  # a digest of the recipe as format 1 wrote it
        if "best_merit" in history:  # every epoch had the same length
            history["peak_score"] = history["best_score"] = history.pop("best_merit")
            history["epoch_start"] = None
    if stored.get("kind") == "supernet":
        upgraded["reader"] = _reader_of(stored.get("train"))
    return upgraded


def export_details(stored: Json, path: Path) -> Json:
    """The details that `export` stored in the ONNX or .pt2 file at `path`."""
    if "cropped" not in stored or "format" in stored:  # another tool's file, or a current one
        return stored
    return stored | {"data": _provenance(stored, _manifest_beside(path)), "resizing": _resizing(stored)}


def _resizing(holder: Json) -> Json:
    return vars(IMAGENET_CROP if holder.get("cropped") else STRETCH)


def _provenance(holder: Json, folder: Json) -> Json | None:
    """Format 1 has none, and gets what the folder that it lies in can tell."""
    if "data" in holder:
        data = holder["data"] and dict(holder["data"])
        return data and {"reader": "1" if data.pop("legacy") else "1b"} | data
    name, words = None, shlex.split(folder.get("command") or "")
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word.partition("=")[0] == "--data":
            name = word.partition("=")[2] or following
    data = folder.get("settings", {}).get("data")
    fingerprint = data.get("train") if isinstance(data, dict) else None
    return {"name": name, "reader": "1", "train_fingerprint": fingerprint}


def _training_of_format_1(card: Json, folder: Json, home: Path) -> Json:
    """Its models name no run. One that has its folder's architecture is taken to come from there."""
    settings = folder.get("settings", {})
    if folder.get(_STARTED_IN) != "1" or any(card.get(k) != settings.get(k) for k in ("arch", "skeleton")):
        return {}
    history = _json_in(home / "result.json")
    with (
        contextlib.suppress(OSError, LookupError, TypeError, ValueError, safetensors.SafetensorError),
        safetensors.safe_open(home / "checkpoint.safetensors", "np") as file,
    ):
        history = json.loads(file.metadata()["robustnas"])["history"]
    kept: Json = {key: history[key] for key in ("best_epoch", "epochs", "warnings") if key in history}
    return {"run": folder["identity"], "eps": settings["recipe"]["eps"], **kept}


def _manifest_beside(path: Path) -> Json:
    stored = _json_in(path.with_name("run.json"))
    return manifest(stored) if {"format", "kind", "settings"} <= stored.keys() else {}


def _json_in(path: Path) -> Json:
    """Nothing if it is missing or damaged, which opening the folder reports."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
