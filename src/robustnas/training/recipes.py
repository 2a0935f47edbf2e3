"""How to train: the named recipes, and reading changes to them from text or TOML."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from robustnas.attacks.base import ATTACKS
from robustnas.attacks.norms import DEFAULT_EPS, LinfRadius
from robustnas.core.errors import UsageError, unknown
from robustnas.core.settings import Amount, Count, Joined, Settings, Share, parse_spec
from robustnas.core.sheets import read_text

_BelowOne = Annotated[Amount, Field(lt=1)]


class Recipe(Settings):
    """The defaults are the ZCP paper's PGD-7 training. docs/training.md describes each setting."""

    objective: Literal["standard", "pgd", "fast", "trades", "multi"] = "pgd"
    epochs: Count = 200
    epoch_images: Annotated[int, Field(ge=2)] | None = None
    batch_size: Annotated[int, Field(ge=2, le=65_536)] = 64
    lr: Annotated[Amount, Field(gt=0)] = 0.1
    schedule: Literal["step", "cosine", "cyclic"] = "step"
    milestones: Annotated[tuple[Share, ...], Joined] = (0.5, 0.75)
    final_lr: Amount = 0.0
    momentum: _BelowOne = 0.9
    weight_decay: Amount = 1e-4
    clip: Amount = 5.0
    eps: LinfRadius = DEFAULT_EPS
    steps: Count = 7
    step: Amount | None = None
    beta: Amount = 6.0
    threats: Annotated[tuple[str, ...], Joined, Field(min_length=1)] = (
        "pgd-linf",
        "pgd-l2",
        "composite:steps=2",
    )
    combine: Literal["random", "worst"] = "random"
    drop_path: _BelowOne = 0.0
    auxiliary: Amount = 0.0
    averaging: _BelowOne = 0.0
    shift: Share = 0.125
    flip: bool | None = None
    normalise: bool = False
    mixed_precision: bool = True
    validation_images: Count = 1000

    @field_validator("threats")
    @classmethod
    def _known_attacks(cls, threats: tuple[str, ...]) -> tuple[str, ...]:
        for threat in threats:
            ATTACKS.create(threat)
        return threats

    def learning_rate(self, done: float) -> float:
        """The rate once the share `done` of all steps has passed."""
        if self.schedule == "step":
            return self.lr * 0.1 ** sum(done >= milestone for milestone in self.milestones)
        height = (
            (1 + math.cos(math.pi * done)) / 2
            if self.schedule == "cosine"
            else min(done / 0.3, (1 - done) / 0.7)
        )
        return self.final_lr + (self.lr - self.final_lr) * height


_STANDARD = {"objective": "standard", "lr": 0.025, "schedule": "cosine", "weight_decay": 3e-4}
_SUPERNET = {**_STANDARD, "epochs": 100, "final_lr": 0.001, "clip": 0.25}
_FAST = {"objective": "fast", "weight_decay": 5e-4, "normalise": True}
RECIPES: dict[str, dict[str, Any]] = {
    "fast": {**_FAST, "epochs": 30, "lr": 0.2, "schedule": "cyclic"},
    "pgd": {},
    "tiny-robustbench": {"epochs": 105, "milestones": (99 / 105,)},
    "fast-imagenet": {
        **_FAST,
        "epochs": 30,
        "batch_size": 256,
        "milestones": (20 / 30, 25 / 30),
        "weight_decay": 1e-4,
        "eps": 4 / 255,
    },
    "standard": {**_STANDARD, "epochs": 50, "drop_path": 0.3},
    "trades": {
        "objective": "trades",
        "epochs": 100,
        "batch_size": 128,
        "milestones": (0.75, 0.9),
        "weight_decay": 2e-4,
        "steps": 10,
        "step": 0.007,
    },
    "multi": {"objective": "multi", "epochs": 100},
    "supernet": _SUPERNET,
    "supernet-adversarial": {**_SUPERNET, "objective": "pgd"},
}
_ALIASES = {"zcp": "pgd", "es-crna-me": "standard"}


def load_recipe(recipe: str | Path | Recipe, **changes: object) -> Recipe:
    """A name with optional `:key=value` settings, or a TOML file. `changes` that are not None come last."""
    given = {key: value for key, value in changes.items() if value is not None}
    if isinstance(recipe, Recipe):
        return recipe.changed(given, "the recipe")
    name, values = (
        _read_toml(Path(recipe)) if str(recipe).lower().endswith(".toml") else parse_spec(str(recipe))
    )
    name = name.lower().replace("_", "-")
    if _ALIASES.get(name, name) not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return Recipe.checked(
        {**RECIPES[_ALIASES.get(name, name)], **values, **given}, f"the recipe {str(recipe)!r}"
    )


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        content = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Quote texts and fractions, as in eps = "8/255".'
        ) from None
    table = (
        content["recipe"] if list(content) == ["recipe"] and isinstance(content["recipe"], dict) else content
    )
    if not table:
        raise UsageError(f'{path} has no settings. Start it with a line such as base = "pgd".')
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    return str(values.pop("base", "fast")), values
