"""Named lists of attacks."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from robustnas.attacks.base import ATTACKS, Attack, eps_text
from robustnas.attacks.corruptions import DEFAULT_SEVERITY, STANDARD, Severity
from robustnas.attacks.norms import DEFAULT_EPS, LinfRadius
from robustnas.core.errors import UsageError
from robustnas.core.registry import Registry, Spec
from robustnas.core.settings import Amount, Joined, Settings, parse_spec

AttackList = str | Attack | Sequence[str | Attack] | Mapping[str, str | Attack]
"""Texts or objects. A mapping also chooses the names under which they are reported."""


def at_radius(attack: str, eps: float) -> str:
    """`attack` at the l∞ radius `eps`. The default radius goes unwritten, so that keys stay short."""
    name, colon, rest = attack.partition(":")
    return attack if eps == DEFAULT_EPS else f"{name}:eps={eps_text(eps)}{colon}{rest}"


class Suite(Settings, abc.ABC):
    has_radius: ClassVar[bool] = True

    eps: LinfRadius = DEFAULT_EPS

    @abc.abstractmethod
    def attacks(self) -> list[str]: ...


SUITES: Registry[Suite] = Registry("suite", "robustnas.attacks.suites")


@SUITES.register("quick")
class Quick(Suite):
    """Clean accuracy, FGSM, 20 steps of PGD, and multi-targeted, which is about as strong as AutoAttack."""

    def attacks(self) -> list[str]:
        return ["clean", *(at_radius(name, self.eps) for name in ("fgsm", "pgd-linf", "multi-targeted"))]


@SUITES.register("whitebox")
class Whitebox(Suite):
    """FGSM, PGD with 20 and 100 steps, APGD and AutoAttack: the ZCP paper's Table 1."""

    def attacks(self) -> list[str]:
        names = ("fgsm", "pgd-linf", "pgd-linf:steps=100", "apgd-ce", "autoattack")
        return ["clean", *(at_radius(name, self.eps) for name in names)]


@SUITES.register("comprehensive")
class Comprehensive(Suite):
    """Clean accuracy and eleven short attacks: semantic, composite, l∞ and l2.

    ES-CRNA-ME's Table 1, in its order, with one FGSM step and with MI-l∞ for the repeated MI-l2.
    """

    eps: LinfRadius = 1 / 255
    l2_eps: Amount = 0.1
    """The paper states 1/255, which is far too small for its own results."""

    def attacks(self) -> list[str]:
        semantic = [f"{name}:steps=1" for name in ("hue", "saturation", "rotation", "brightness", "contrast")]
        linf = ["composite:steps=1", "fgsm", "pgd-linf:steps=7", "mi-linf:steps=7"]
        l2 = [f"{name}:eps={self.l2_eps:g}:steps=7" for name in ("pgd-l2", "mi-l2")]
        return ["clean", *semantic, *(at_radius(name, self.eps) for name in linf), *l2]


def _severities(value: object) -> object:
    if isinstance(value, int):
        return [value]
    return "1+2+3+4+5" if value == "all" else value


@SUITES.register("corruptions")
class Corruptions(Suite):
    """Hendrycks and Dietterich's fifteen common corruptions: noise, blur, weather and digital."""

    has_radius: ClassVar[bool] = False

    severity: Annotated[tuple[Severity, ...], Joined, BeforeValidator(_severities), Field(min_length=1)] = (
        DEFAULT_SEVERITY,
    )
    """From 1 to 5: one, several as in 1+3+5, or `all`."""

    @model_validator(mode="after")
    def _has_no_eps(self) -> Self:
        if "eps" in self.model_fields_set:
            raise ValueError("corruptions have no radius. Set their severity, as in corruptions:severity=5")
        return self

    def attacks(self) -> list[str]:
        corrupted = (f"corruption:name={name}:severity={each}" for name in STANDARD for each in self.severity)
        return ["clean", *corrupted]


def applicable(attacks: Mapping[str, Attack], image_shape: tuple[int, ...]) -> dict[str, Attack]:
    """Those that can run on such images. Call it before a long job: it also finds a missing extra."""
    usable = {name: each for name, each in attacks.items() if each.why_not_applicable(image_shape) is None}
    for attack in usable.values():
        attack.check_installed()
    return usable


def choose_attacks(
    attacks: AttackList | None,
    suite: str | None,
    default: str = "quick",
    *,
    eps: float | str | None = None,
    eps_must_act: bool = False,
) -> dict[str, Attack]:
    """The attacks by their text as typed.

    `eps` is the radius of each l∞ attack, or of the suite, unless it states its own. A command in which
    --eps has no other use passes `eps_must_act`, which refuses a radius that nothing takes.
    """
    if attacks is not None and suite is not None:
        raise UsageError("Give either a list of attacks or a suite, not both.")
    radius = {} if eps is None else {"eps": eps}
    if attacks is None:
        suite = suite or default
        name, stated = parse_spec(suite)
        defaults = radius if SUITES.lookup(name).has_radius else {}
        chosen = _by_name(SUITES.create(suite, **defaults).attacks())
        acted = "eps" not in stated and any(attack.is_linf() for attack in chosen.values())
    else:
        chosen = _by_name(attacks)
        unset = [
            name for name, each in chosen.items() if each.is_linf() and "eps" not in each.model_fields_set
        ]
        chosen |= {name: chosen[name].changed(radius, f"the attack {name!r}") for name in unset if radius}
        acted = bool(unset)
    if radius and eps_must_act and not acted:
        raise UsageError(
            "--eps is the radius of l∞ attacks that state none, and there is no such attack here. "
            "Leave it out, and give any other radius with its attack, as in pgd-l2:eps=0.25."
        )
    return chosen


def attack_name(attack: Spec) -> str:
    """The text as typed. For an object, the text that would make it."""
    text = ATTACKS.spec(attack).strip()
    if isinstance(attack, Attack) and attack.is_linf() and (eps := getattr(attack, "eps", None)):
        return text.replace(f":eps={eps}", f":eps={eps_text(eps)}")
    return text


def _by_name(attacks: AttackList) -> dict[str, Attack]:
    if isinstance(attacks, Mapping) and attacks:
        return {name: ATTACKS.create(attack) for name, attack in attacks.items()}
    if isinstance(attacks, str):
        return ATTACKS.several(attacks)
    listed = [attacks] if isinstance(attacks, Attack) or not isinstance(attacks, Iterable) else attacks
    chosen: dict[str, Attack] = {}
    for given in filter(None, listed):
        name, attack = attack_name(given), ATTACKS.create(given)
        if chosen.setdefault(name, attack) != attack:
            raise UsageError(
                f"Two attacks are called {name!r}. Give them as a dict, under names of your own."
            )
    return chosen or ATTACKS.several([])
