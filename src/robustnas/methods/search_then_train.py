"""The papers' procedure: search at one size, optionally race the favourites, and train the winner."""

from pathlib import Path
from typing import Any

from robustnas.core.devices import choose_device
from robustnas.core.errors import UsageError
from robustnas.core.progress import log
from robustnas.core.registry import Spec
from robustnas.execution.resources import Resources
from robustnas.methods.base import Found, Procedure, Task, search_flags
from robustnas.options.groups import Machine, Seed
from robustnas.presets import sized_recipe
from robustnas.proxies.base import PROXIES
from robustnas.searching.limits import LatencyMeter, fitting_skeleton
from robustnas.searching.plan import space_name
from robustnas.searching.race import race
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.strategies.domain import Constraints
from robustnas.training.recipes import Recipe, load_recipe


class SearchThenTrain(Procedure):
    def __init__(self, task: Task) -> None:
        options, method = task.options, task.method
        if options.minutes is not None:
            cause = next(iter(search_flags(options)), "--method")
            raise UsageError(
                f"Only the method auto can plan for --minutes, but {cause} or the folder selects another. "
                "Leave that out, or set the length with --budget and --epochs."
            )
        self._task = task
        self._space = self._narrowed(options.space or method.space)
        self._proxy = options.proxy or method.proxy
        self._constraints = Constraints(
            options.max_params, options.max_macs, options.max_latency_ms, self._skips()
        )
        self.recipe = self._recipe()

    def settings(self) -> dict[str, object]:
        return self._search_options() | {"recipe": self.recipe}

    def carry_out(self, folder: Path) -> Found:
        task, options, dataset = self._task, self._task.options, self._task.dataset
        skeleton = self._skeleton(folder)
        common = options.values(Seed, Machine)
        common |= {"data": dataset, "cells": skeleton.cells, "channels": skeleton.channels}
        counts = len(dataset.train), len(dataset.classes)
        log.info("Searching with %d training images of %d classes, into %s", *counts, folder)
        if options.skips is None and self._constraints.skips is not None:
            log.info("As in its paper, this proxy ranks only cells with --skips %d", self._constraints.skips)
        found = task.search(out=folder / "search", **self._search_options(), **common)
        favourites = [each.arch for each in found.top[: options.refine or 1] if each.score is not None]
        resources, work = Resources(options.device, options.workers), task.preset.trial_work
        raced = race(favourites, dataset, skeleton, self.recipe, work, folder, options.seed, resources)
        winner = raced.rounds[-1][0] if raced.rounds else found.best
        log.info("Training the winner, which has %s parameters", f"{winner.params:,}")
        trained = task.train(
            winner.arch, out=folder / "train", recipe=self.recipe, images=task.test_images, **common
        )
        ranker = "its path of a supernet" if task.method.evaluator == "supernet" else "a training-free proxy"
        choice = f"It ranked first of {found.evaluations} candidates, each judged by {ranker}."
        if raced.rounds:
            choice = (
                f"It won a race of short trainings among the best {len(favourites)} of {found.evaluations} "
                f"candidates, each first judged by {ranker}."
            )
        return Found(trained, found, choice, raced.rounds, found.warnings + raced.warnings)

    def _search_options(self) -> dict[str, Any]:
        options, method = self._task.options, self._task.method
        return {
            "evaluator": method.evaluator,
            "strategy": options.strategy or method.strategy,
            "proxy": self._proxy,
            "space": self._space,
            "budget": options.budget,
            "preset": options.preset,
            "top": max(10, options.refine or 0),
            **vars(self._constraints),
        }

    def _narrowed(self, space: Spec) -> Spec:
        """The space with the preset's settings, unless it was given some of its own."""
        narrower = self._task.preset.spaces.get(space_name(space), {})
        options, method = self._task.options, self._task.method
        limited = any(
            limit is not None for limit in (options.max_params, options.max_macs, options.max_latency_ms)
        )
        if limited and space_name(space) == "residual" and method.evaluator != "supernet":
            narrower = {
                key: value for key, value in narrower.items() if key != "widths"
            }  # the limits set them
        if SPACES.parse(space)[1] or not narrower:
            return space
        return ":".join([SPACES.spec(space), *(f"{key}={value}" for key, value in narrower.items())])

    def _skips(self) -> int | None:
        given, has_skips = self._task.options.skips, SPACES.create(self._space).has_skips
        if given is not None or self._proxy is None or not has_skips:
            return given
        return self._task.method.skips.get(PROXIES.name(self._proxy).lower())

    def _recipe(self) -> Recipe:
        options, preset = self._task.options, self._task.preset
        changes = {"eps": options.eps, "threats": self._task.threats}
        if options.recipe is not None:
            return load_recipe(options.recipe, epochs=options.epochs, **changes)
        name = self._task.method.recipes.get(options.preset.lower(), preset.recipe)
        return sized_recipe(load_recipe(name, **changes), self._task.dataset, preset.work, options.epochs)

    def _skeleton(self, folder: Path) -> Skeleton:
        """The preset's size, cut down until the limits can be met. A size that was given stays."""
        options, dataset = self._task.options, self._task.dataset
        cells, channels = self._task.preset.sizes.get(space_name(self._space), (None, None))
        largest = Skeleton(
            len(dataset.classes),
            dataset.image_shape,
            cells if options.cells is None else options.cells,
            channels if options.channels is None else options.channels,
        )
        return fitting_skeleton(
            SPACES.create(self._space),
            largest,
            self._constraints,
            LatencyMeter(folder, choose_device(options.device)),
            keep_cells=options.cells is not None,
            keep_channels=options.channels is not None,
        )
