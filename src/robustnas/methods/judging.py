"""The attacks that `run` makes after training, and roughly what they cost."""

from collections.abc import Iterable
from typing import NamedTuple

from robustnas.attacks.base import Attack, Clean
from robustnas.attacks.norms import DEFAULT_EPS
from robustnas.attacks.suites import at_radius, choose_attacks
from robustnas.methods.base import Task
from robustnas.training.objectives import final_attacks
from robustnas.training.recipes import Recipe

_CURVE_MULTIPLES = (0, 0.25, 0.5, 1, 1.5, 2)
_STEPS_IN_ALL = {"AutoAttack": 4_000, "Square": 2_000, "Composite": 150}


def curve_attacks(eps: float) -> dict[str, Attack]:
    radii = [eps * multiple for multiple in _CURVE_MULTIPLES if eps * multiple < 1]
    return choose_attacks([at_radius("pgd-linf", radius) for radius in radii], None)


def suite_attacks(task: Task, recipe: Recipe) -> dict[str, Attack]:
    """At the radius that was asked for, if any. Otherwise a suite keeps its own."""
    asked = task.options.eps is not None or recipe.eps != DEFAULT_EPS
    return choose_attacks(None, task.suite, eps=recipe.eps if asked else None) if task.suite else {}


class AttackPasses(NamedTuple):
    """The input gradients that an image takes if it is never broken, as with a very robust model."""

    test: int
    curve: int


def attack_passes(task: Task, recipe: Recipe) -> AttackPasses:
    final = _passes(final_attacks(recipe).values()) * (2 if task.options.baseline else 1)
    suite = _passes(suite_attacks(task, recipe).values())
    return AttackPasses(final + suite, _passes(curve_attacks(recipe.eps).values()))


def _passes(attacks: Iterable[Attack]) -> int:
    total = 0
    for attack in attacks:
        own_steps = getattr(attack, "steps", 1) * getattr(attack, "restarts", 1) + 1
        total += 1 if isinstance(attack, Clean) else _STEPS_IN_ALL.get(type(attack).__name__, own_steps)
    return total
