"""The attacks that follow a training, and roughly what they cost."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from robustnas.attacks.autoattack import Square, StandardAutoAttack
from robustnas.attacks.base import Attack, Clean
from robustnas.attacks.block_flip import BlockFlip
from robustnas.attacks.composite import Composite
from robustnas.attacks.multi_targeted import MultiTargeted
from robustnas.attacks.norms import Iterative
from robustnas.attacks.suites import AttackList, at_radius, choose_attacks
from robustnas.core.settings import typed_value
from robustnas.pipelines.base import Task
from robustnas.training.objectives import threat_attack
from robustnas.training.recipes import Recipe

_CURVE_MULTIPLES = (0, 0.25, 0.5, 1, 1.5, 2)
_STEPS_IN_ALL = {
    StandardAutoAttack: 4_000,
    Square: 2_000,
    BlockFlip: 3_000,
    Composite: 150,
    MultiTargeted: 30,
}


def curve_attacks(eps: float) -> dict[str, Attack]:
    radii = [eps * multiple for multiple in _CURVE_MULTIPLES if eps * multiple < 1]
    return choose_attacks([at_radius("pgd-linf", radius) for radius in radii], None)


def final_attacks(recipe: Recipe) -> dict[str, Attack]:
    """What a model is tested with at its radius, and at full strength whatever it trained against."""
    margin = ["cw-linf"] if recipe.selection == "balanced" or recipe.smoothing else []
    attacks = choose_attacks(["clean", "pgd-linf", *margin, "multi-targeted"], None, eps=recipe.eps)
    return attacks | _with_multi_targeted(trained_threats(recipe))


def saved_model_attacks(
    training: Mapping[str, Any],
    eps: float | str | None,
    attacks: AttackList | None = None,
    suite: str | None = None,
) -> dict[str, Attack]:
    """What `evaluate` runs. `training` is from the model's card, and is empty for someone else's model.

    By default that includes all of `final_attacks`, so it is never weaker than the training's own test.
    """
    if eps is not None:
        return choose_attacks(attacks, suite, eps=eps, eps_must_act=True)
    chosen, radius = choose_attacks(attacks, suite), training.get("eps") or None
    if attacks is None and suite is None and training:
        chosen |= choose_attacks("cw-linf", None)
        chosen |= _with_multi_targeted(choose_attacks(["clean", *training.get("threats", ())], None))
    # The names stay plain, whatever the radius.
    return chosen if "eps=" in str(suite) else choose_attacks(chosen, None, eps=radius)


def _with_multi_targeted(threats: dict[str, Attack]) -> dict[str, Attack]:
    """These, and multi-targeted at each radius that one of them states for itself."""
    added = [
        f"multi-targeted:eps={typed_value(each.eps)}{'' if each.is_linf() else ':norm=l2'}"
        for name, each in threats.items()
        if isinstance(each, Iterative) and ("eps=" in name or not each.is_linf())
    ]
    return threats | (choose_attacks(added, None) if added else {})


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
        total += 1 if isinstance(attack, Clean) else _STEPS_IN_ALL.get(type(attack), own_steps)
    return total
