"""The three robustness benchmarks, as their authors publish them. Columns are named as `pgd_eps8`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError, first_line
from robustnas.core.sheets import read_text
from robustnas.spaces.genotype import Genotype, checked_cell
from robustnas.spaces.nb201 import NB201
from robustnas.tables.table import Table

ROBBENCH_FILE = "NAS-RobBench-201_html.json"


def _json(path: Path) -> Any:
    """JSON, perhaps after a script's `name=`."""
    return json.loads(re.sub(r"^\s*\w+\s*=", "", read_text(path)).rstrip().removesuffix(";"))


@contextmanager
def _reading(path: Path, benchmark: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise UsageError(f"{path} is not in {benchmark}'s format ({cause}). Download it again.") from None


def _column(dataset: str, name: str) -> str:
    return name if dataset == "cifar10" else f"{dataset.lower().partition('-')[0]}_{name}"


def read_tiny_robustbench(files: list[Path]) -> Table:
    """Feng, Ou, Fan and Sun (2025): `robust_bench_seed_*.json`."""
    rows = {}
    for path in files:
        with _reading(path, "Tiny-RobustBench"):
            for record in _json(path):
                fields = record["net"]["genotype"]
                cells = (
                    checked_cell(
                        name, fields[name], fields.get(f"{name}_concat", fields.get(f"{name}_concate"))
                    )
                    for name in Genotype._fields
                )
                accuracies = {
                    "clean": record["max_test_top1_original"],
                    "pgd_eps8": record["max_test_top1_adv"],
                }
                rows[str(Genotype(*cells))] = {name: float(value) for name, value in accuracies.items()}
    return Table.of_fractions(files[0], rows, scale=1)


def read_robbench(path: Path) -> Table:
    """Wu et al. (2024): the results file, with `ops.json` beside it."""
    with _reading(path, "NAS-RobBench-201"):
        results, operations = _json(path), _json(path.with_name("ops.json"))
        names = []
        for heading in results.pop(""):
            dataset, _, metric = heading.partition("#")
            metric = re.sub(r"val_(\w+)_(\d+)_acc", r"\1_eps\2", metric)
            names.append(
                _column(dataset, {"val_acc": "clean", "autoattack": "autoattack_eps8"}.get(metric, metric))
            )
        rows = {
            NB201().decode(tuple(map(int, operations[int(index)]))): dict(zip(names, values, strict=True))
            for index, values in sorted(results.items(), key=lambda item: int(item[0]))
            if not isinstance(values, str)  # a text points to an isomorphic cell, which has its own row
        }
        return Table.of_fractions(path, rows)


def read_nb201r(folder: Path) -> Table:
    """Jung, Lukasik and Keuper (2023): `meta.json`, and `DATASET/KEY_accuracy.json`."""
    rows: dict[str, dict[str, float]] = {}
    with _reading(folder / "meta.json", "NAS-Bench-201-R"):
        meta = _json(folder / "meta.json")
    files = sorted(folder.glob("*/*_accuracy.json"))
    if not files:
        raise UsageError(f"{folder} has meta.json but no DATASET/KEY_accuracy.json. Unpack those beside it.")
    for path in files:
        with _reading(path, "NAS-Bench-201-R"):
            for dataset, results in _json(path).items():
                for key, measured in results.items():
                    name = _column(dataset, key.removeprefix("aa_").partition("@")[0].removesuffix("-ce"))
                    for index, value in measured["accuracy"].items():
                        row = rows.setdefault(meta["ids"][index]["nb201-string"], {})
                        row.update(_levels(name, value, meta["epsilons"].get(key)))
    return Table.of_fractions(folder, rows)


def _levels(name: str, value: Any, epsilons: list[float] | None) -> dict[str, float]:
    if not isinstance(value, list):
        return {name: float(value)}
    if epsilons is None:  # a corruption, by severity
        return {f"{name}_{level}": float(item) for level, item in enumerate(value, start=1)}
    return {f"{name}_eps{eps:g}": float(item) for eps, item in zip(epsilons, value, strict=True)}
