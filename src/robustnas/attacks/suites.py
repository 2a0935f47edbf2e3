"""Named lists of attacks."""

import abc
from collections.abc import Sequence

from robustnas.attacks.base import ATTACKS, Attack, eps_text
from robustnas.attacks.norms import DEFAULT_EPS, LinfRadius
from robustnas.core.errors import UsageError
from robustnas.core.registry import Registry
from robustnas.core.settings import Amount, Settings, split_names


def at_radius(attack: str, eps: float) -> str:
    """`attack` at the l∞ radius `eps`. The default radius goes unwritten, so that keys stay short."""
    name, colon, rest = attack.partition(":")
    return attack if eps == DEFAULT_EPS else f"{name}:eps={eps_text(eps)}{colon}{rest}"


class Suite(Settings, abc.ABC):
    eps: LinfRadius = DEFAULT_EPS

    @abc.abstractmethod
    def attacks(self) -> list[str]: ...


SUITES: Registry[Suite] = Registry("suite", "robustnas.attacks.suites")


@SUITES.register("quick")
class Quick(Suite):
    def attacks(self) -> list[str]:
        return ["clean", at_radius("fgsm", self.eps), at_radius("pgd-linf", self.eps)]


@SUITES.register("whitebox")
class Whitebox(Suite):
    """The ZCP paper's Table 1."""

    def attacks(self) -> list[str]:
        names = ("fgsm", "pgd-linf", "pgd-linf:steps=100", "apgd-ce", "autoattack")
        return ["clean", *(at_radius(name, self.eps) for name in names)]


@SUITES.register("comprehensive")
class Comprehensive(Suite):
    """ES-CRNA-ME's Table 1, in its order, with one FGSM step and with MI-l∞ for the repeated MI-l2."""

    eps: LinfRadius = 1 / 255
    l2_eps: Amount = 0.1
    """The paper states 1/255, which is far too small for its own results."""

    def attacks(self) -> list[str]:
        semantic = [f"{name}:steps=1" for name in ("hue", "saturation", "rotation", "brightness", "contrast")]
        linf = ["composite:steps=1", "fgsm", "pgd-linf:steps=7", "mi-linf:steps=7"]
        l2 = [f"{name}:eps={self.l2_eps:g}:steps=7" for name in ("pgd-l2", "mi-l2")]
        return ["clean", *semantic, *(at_radius(name, self.eps) for name in linf), *l2]


def choose_attacks(
    attacks: str | Sequence[str] | None, suite: str | None, default: str = "quick"
) -> dict[str, Attack]:
    """The attacks by their text as typed."""
    if attacks is not None and suite is not None:
        raise UsageError("Give either a list of attacks or a suite, not both.")
    names = SUITES.create(suite or default).attacks() if attacks is None else split_names(attacks, "attack")
    return {name: ATTACKS.create(name) for name in names}
