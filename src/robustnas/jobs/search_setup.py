"""Turns the options of a search into its domain and its evaluator."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from robustnas.attacks.suites import choose_attacks
from robustnas.core import limits
from robustnas.core.errors import UsageError, check_range, unknown
from robustnas.core.files import jsonable
from robustnas.core.registry import fold_name
from robustnas.core.seeds import digest
from robustnas.core.settings import parse_spec, split_names
from robustnas.data.dataset import Dataset
from robustnas.evaluators.base import Evaluator
from robustnas.evaluators.proxy import ProxyEvaluator
from robustnas.evaluators.supernet import SupernetEvaluator
from robustnas.evaluators.table import TableEvaluator
from robustnas.evaluators.train import TrainEvaluator
from robustnas.jobs.presets import Preset, at_most, sized_recipe
from robustnas.networks.latency import latency_ms
from robustnas.proxies.base import PROXIES
from robustnas.runs.journal import Journal
from robustnas.spaces.base import SPACES, Skeleton, Space
from robustnas.spaces.catalogue import build_network
from robustnas.tables.table import Table
from robustnas.training.fitting import Fitter
from robustnas.training.recipes import Recipe
from robustnas.training.supernets import fit_supernet, read_supernet

EVALUATORS = ("proxy", "supernet", "table", "train")
SUPERNET = "supernet.safetensors"


def space_name(spec: str) -> str:
    return fold_name(parse_spec(spec)[0])


def guess_space(table: Table | None) -> str:
    """The space of the table's first row, or DARTS."""
    names = (name for name in SPACES.names() if table and SPACES.create(name).recognises(table.archs[0]))
    return next(names, "darts")


def latency_meter(folder: Path, device: torch.device) -> Callable[[str, Skeleton], float]:
    """Timings vary, so each is recorded, and a resumed search draws the same candidates."""
    journal = Journal(folder, "latency.jsonl")
    known = {record["key"]: record["ms"] for record in journal.records()}

    def measure(arch: str, skeleton: Skeleton) -> float:
        key = digest(arch, jsonable(skeleton))[:16]
        if key not in known:
            known[key] = latency_ms(build_network(arch, skeleton, seed=0), device)
            journal.append({"key": key, "ms": known[key]})
        return float(known[key])

    return measure


@dataclass(frozen=True)
class EvaluatorOptions:
    """What the user gave. Each evaluator takes some of these, and refuses the rest."""

    proxy: str | None = None
    table: Table | None = None
    target: str | Sequence[str] | None = None
    attacks: str | Sequence[str] | None = None
    suite: str | None = None
    supernet: str | Path | None = None
    recipe: str | Path | Recipe | None = None
    epochs: int | None = None
    images: int | None = None
    low_images: int | None = None
    search_cells: int | None = None
    search_channels: int | None = None


_TAKES = {
    "proxy": ("search_cells", "search_channels"),
    "table": ("table", "target", "low_images"),
    "train": ("recipe", "epochs", "images", "search_cells", "search_channels"),
    "supernet": (
        "attacks",
        "suite",
        "supernet",
        "recipe",
        "epochs",
        "images",
        "low_images",
        "search_cells",
        "search_channels",
    ),
}


@dataclass(frozen=True)
class Setup:
    settings: dict[str, object]
    make: Callable[[Path, torch.device], Evaluator]
    """Given the run folder, because it may have to train a supernet there first."""
    members: list[str] | None = None


@dataclass(frozen=True)
class Context:
    space: Space
    space_name: str
    skeleton: Skeleton
    dataset: Dataset
    preset: Preset
    options: EvaluatorOptions
    seed: int
    portable: bool

    def setup(self, evaluator: str) -> Setup:
        if evaluator not in EVALUATORS:
            raise unknown("evaluator", evaluator, EVALUATORS)
        for name, value in vars(self.options).items():
            if value is not None and name not in ("proxy", *_TAKES[evaluator]):
                raise UsageError(
                    f"--{name.replace('_', '-')} does not apply to the {evaluator} evaluator. Leave it out."
                )
        for count in (self.options.images, self.options.low_images):
            check_range("The number of images", count, 1, limits.IMAGES)
        setups = {"proxy": self._proxy, "table": self._table, "train": self._train}
        return setups.get(evaluator, self._supernet)()

    def _searched(self, default: Skeleton) -> Skeleton:
        given = {"cells": self.options.search_cells, "channels": self.options.search_channels}
        return replace(default, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]

    def _trial_size(self) -> Skeleton:
        return self._searched(
            at_most(self.skeleton, self.preset.trial_sizes.get(self.space_name, (None, None)))
        )

    def _proxy(self) -> Setup:
        name, scored = self.options.proxy or "default", self._searched(self.skeleton)
        proxy = PROXIES.create(name)
        evaluator = ProxyEvaluator(proxy, self.dataset.train, scored, self.skeleton, self.seed)
        return Setup({"proxy": [name, proxy], "scored_at": scored}, lambda folder, device: evaluator)

    def _table(self) -> Setup:
        table, target = self.options.table, self.options.target
        if table is None or target is None:
            raise UsageError("The table evaluator needs --table TABLE and --target COLUMN.")
        low_images, targets = self.options.low_images or 100, split_names(target, "target column")
        evaluator = TableEvaluator(table, targets, self.space, self.skeleton, low_images, self.seed)
        settings = {"table": digest(evaluator.rows)[:16], "targets": targets, "low_images": low_images}
        return Setup(settings, lambda folder, device: evaluator, list(evaluator.rows))

    def _train(self) -> Setup:
        options, size = self.options, self._trial_size()
        work = None if options.recipe else self.preset.trial_work
        recipe = sized_recipe(options.recipe or "fast:shift=0", self.dataset, work, options.epochs)
        recipe = recipe.changed(
            {"validation_images": options.images or self.preset.fidelity_images[1]}, "the recipe"
        )
        fitter = Fitter.of(self.dataset, size, recipe, self.seed)
        evaluator = TrainEvaluator(fitter.portable() if self.portable else fitter, self.skeleton)
        return Setup({"recipe": recipe, "trained_at": size}, lambda folder, device: evaluator)

    def _supernet(self) -> Setup:
        options, dataset = self.options, self.dataset
        attacks = choose_attacks(options.attacks, options.suite, default="comprehensive")
        attacks = {
            name: attack for name, attack in attacks.items() if attack.applies_to(dataset.image_shape[0])
        }
        if not attacks:
            raise UsageError("None of these attacks applies to these images. Add one that needs no colour.")
        self.space.shared_graph(self.space.decode(self.space.smallest()), self.skeleton)
        low, full = self.preset.fidelity_images
        full = min(options.images or full, len(dataset.validation))
        images = min(options.low_images or low, full), full
        settings: dict[str, object] = {"attacks": list(attacks.items()), "images": images}
        evaluator = functools.partial(
            SupernetEvaluator,
            dataset=dataset,
            attacks=attacks,
            images=images,
            skeleton=self.skeleton,
            seed=self.seed,
        )
        if options.supernet is not None:
            path = Path(options.supernet)
            supernet, identity = read_supernet(
                path / SUPERNET if path.is_dir() else path, self.space, dataset
            )
            return Setup(settings | {"supernet": identity}, lambda folder, device: evaluator(supernet))
        size = self._trial_size()
        own_epochs = isinstance(options.recipe, Recipe) or any(
            mark in str(options.recipe) for mark in ("epochs=", ".toml")
        )
        work = None if own_epochs else self.preset.supernet_work
        default = "supernet" if work is None else "supernet:lr=0.05:batch_size=32:clip=5:shift=0"
        recipe = sized_recipe(options.recipe or default, dataset, work, options.epochs)

        def make(folder: Path, device: torch.device) -> Evaluator:
            return evaluator(
                fit_supernet(folder / SUPERNET, self.space, size, dataset, recipe, self.seed, device)
            )

        return Setup(settings | {"supernet": {"recipe": recipe, "skeleton": size}}, make)
