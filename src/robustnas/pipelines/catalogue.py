"""Every method of `run` by name, with its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class MethodDefaults:
    """The option of the same name overrules each."""

    description: str
    space: str = "darts"
    evaluator: str = "proxy"
    strategy: str = "random"
    proxy: str | None = None
    skips: Mapping[str, int] = field(default_factory=dict)
    """By proxy: the number of skip connections that cells are held to while it ranks them."""
    recipes: Mapping[str, str] = field(default_factory=dict)
    """By preset, where the method does not use the preset's own recipe."""
    suite: str | None = None


# Left alone, ZCP favours cells whose gradients vanish. Its authors kept only cells with two skips.
_ZCP_SKIPS = {"zcp": 2}

METHODS = {
    "auto": MethodDefaults(
        "The default: fits a residual network to the limits, the data and the time, and trains it rapidly."
    ),
    "proxy": MethodDefaults(
        "Random search ranked by a training-free proxy, then adversarial training.",
        proxy="default",
        skips=_ZCP_SKIPS,
    ),
    "zcp": MethodDefaults(
        "The ZCP paper: random search ranked by its proxy, over cells with two skips, then PGD training.",
        proxy="zcp",
        skips=_ZCP_SKIPS,
    ),
    "es-crna-me": MethodDefaults(
        "One robust supernet, searched by surrogate-guided evolution, which yields models of several sizes.",
        evaluator="supernet",
        strategy="es-crna-me",
        recipes={"paper": "standard"},
        suite="comprehensive",
    ),
}
