"""The attacks that follow a training, and roughly what they cost."""

from collections.abc import Iterable
from typing import NamedTuple

from robustnas.attacks.base import Attack, Clean
from robustnas.attacks.norms import MarginLinf
from robustnas.attacks.suites import at_radius, choose_attacks
from robustnas.pipelines.base import Task
from robustnas.training.objectives import threat_attack
from robustnas.training.recipes import Recipe

_CURVE_MULTIPLES = (0, 0.25, 0.5, 1, 1.5, 2)
_STEPS_IN_ALL = {"AutoAttack": 4_000, "Square": 2_000, "Composite": 150}


def curve_attacks(eps: float) -> dict[str, Attack]:
    radii = [eps * multiple for multiple in _CURVE_MULTIPLES if eps * multiple < 1]
    return choose_attacks([at_radius("pgd-linf", radius) for radius in radii], None)


def final_attacks(recipe: Recipe) -> dict[str, Attack]:
    """What a model is tested with: PGD-20 at its radius, and at full strength whatever it trained against."""
    attacks = choose_attacks(["clean", "pgd-linf"], None, eps=recipe.eps)
    if recipe.selection == "balanced" or recipe.smoothing:
        attacks["cw-linf"] = MarginLinf(eps=recipe.eps)
    return attacks | trained_threats(recipe)


def trained_threats(recipe: Recipe) -> dict[str, Attack]:
    return {text: threat_attack(text, recipe) for text in recipe.threats if recipe.objective == "multi"}


class AttackPasses(NamedTuple):
    """The input gradients that an image takes if it is never broken, as with a very robust model."""

    test: int
    curve: int


def attack_passes(task: Task) -> AttackPasses:
    final = _passes(task.attacks.values()) * (2 if task.has_baseline else 1)
    return AttackPasses(
        final + _passes(task.suite.values()), _passes(curve_attacks(task.recipe.eps).values())
    )


def _passes(attacks: Iterable[Attack]) -> int:
    total = 0
    for attack in attacks:
        own_steps = getattr(attack, "steps", 1) * getattr(attack, "restarts", 1) + 1
        total += 1 if isinstance(attack, Clean) else _STEPS_IN_ALL.get(type(attack).__name__, own_steps)
    return total
