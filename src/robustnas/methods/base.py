"""What a method is: a record of choices, and the procedure that follows them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.core.settings import split_names
from robustnas.data.dataset import Dataset
from robustnas.methods.auto.plan import Plan
from robustnas.options.run import RunOptions
from robustnas.presets import Preset
from robustnas.searching.results import Candidate, SearchResult
from robustnas.training.recipes import Recipe

if TYPE_CHECKING:
    from robustnas.jobs.train import TrainResult


@dataclass(frozen=True)
class Method:
    """Each field is a default, which the option of the same name overrules."""

    description: str
    procedure: Callable[[Task], Procedure]
    space: str = "darts"
    evaluator: str = "proxy"
    strategy: str = "random"
    proxy: str | None = None
    skips: Mapping[str, int] = field(default_factory=dict)
    """By proxy: the number of skip connections that cells are held to while it ranks them."""
    recipes: Mapping[str, str] = field(default_factory=dict)
    """By preset, where the method does not use the preset's own recipe."""
    suite: str | None = None


@dataclass(frozen=True)
class Task:
    """What `run` hands to a method's procedure. `search` and `train` are the public functions."""

    method: Method
    options: RunOptions
    preset: Preset
    dataset: Dataset
    suite: str | None
    started: float
    """When the command began, by time.monotonic."""
    search: Callable[..., SearchResult]
    train: Callable[..., TrainResult]

    @property
    def test_images(self) -> int | None:
        return self.options.images or self.preset.test_images

    @property
    def threats(self) -> list[str] | None:
        return None if self.options.threats is None else split_names(self.options.threats, "threat")


def search_flags(options: RunOptions) -> list[str]:
    """The flags given that only make sense for a search by proxy or by supernet."""
    names = ("space", "proxy", "strategy", "skips", "cells", "channels", "refine")
    flags = [f"--{name}" for name in names if getattr(options, name) is not None]
    if options.preset.lower() == "paper":
        flags.append("--preset paper")
    return flags


@dataclass(frozen=True)
class Found:
    """A trained network, and how it was chosen."""

    trained: TrainResult
    search: SearchResult
    choice: str
    refinement: list[list[Candidate]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    plan: Plan | None = None


class Procedure(abc.ABC):
    """Finds and trains one network. Making one checks the options, and does no work."""

    recipe: Recipe
    """Of the final training. The final attacks use its radius."""

    @abc.abstractmethod
    def settings(self) -> dict[str, object]:
        """What the options were resolved to. It ties the run folder, and gives the default one its name."""

    @abc.abstractmethod
    def carry_out(self, folder: Path) -> Found:
        """Do the work, or resume it, in stages under `folder`."""
