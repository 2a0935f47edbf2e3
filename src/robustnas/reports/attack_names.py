"""How attacks and their radii are named in tables and plots."""

from collections.abc import Mapping

from robustnas.attacks.base import ATTACKS
from robustnas.core.errors import UsageError
from robustnas.reports.section import Json

CORRUPTION = "corruption:name="


def attack_kind(name: str) -> str:
    return name.partition(":")[0].strip().lower()


def is_adversarial(name: str) -> bool:
    """By name, because a stored result's attack may come from a plug-in that is not loaded now."""
    return attack_kind(name) not in ("clean", "corruption")


def radius_text(name: str, settings: Json) -> str:
    """How far the attack may change an image, such as `l∞ 8/255`, from its stored settings."""
    try:
        return ATTACKS.create(name, **settings).budget_text()
    except UsageError:  # a plug-in that is not loaded now
        return f"ε {settings['eps']}" if "eps" in settings else ""


def radii_of(evaluation: Json) -> dict[str, str]:
    stored: dict[str, str] = evaluation.get("budgets") or {}
    return stored or {name: radius_text(name, each) for name, each in evaluation["settings"].items()}


def attack_label(name: str, radius: str) -> str:
    """The attack with its radius, which is then left out of its name."""
    if not radius:
        return name
    kept = [part for part in name.split(":") if part.partition("=")[0].strip() not in ("eps", "severity")]
    return f"{':'.join(kept).removeprefix(CORRUPTION)} at {radius}"


def attack_labels(radii: Mapping[str, str]) -> dict[str, str]:
    """A label for each attack. Two spellings of one attack keep their own."""
    labels = {name: attack_label(name, radius) for name, radius in radii.items()}
    shown = list(labels.values())
    return {n: label if shown.count(label) == 1 else f"{n} at {radii[n]}" for n, label in labels.items()}
