"""Every method by name."""

from robustnas.core.errors import unknown
from robustnas.core.registry import fold_name
from robustnas.methods.base import Method
from robustnas.methods.search_then_train import SearchThenTrain

# Left alone, ZCP favours cells whose gradients vanish. Its authors kept only cells with two skips.
_ZCP_SKIPS = {"zcp": 2}

METHODS = {
    "proxy": Method(
        "Random search ranked by a training-free proxy, then adversarial training.",
        SearchThenTrain,
        proxy="default",
        skips=_ZCP_SKIPS,
    ),
    "zcp": Method(
        "The ZCP paper: random search ranked by its proxy, over cells with two skips, then PGD training.",
        SearchThenTrain,
        proxy="zcp",
        skips=_ZCP_SKIPS,
    ),
    "es-crna-me": Method(
        "The ES-CRNA-ME paper: surrogate-guided evolution on a supernet, under twelve merged evaluations.",
        SearchThenTrain,
        evaluator="supernet",
        strategy="es-crna-me",
        recipes={"paper": "standard"},
        suite="comprehensive",
    ),
}


def choose_method(name: str) -> Method:
    for known, method in METHODS.items():
        if fold_name(known) == fold_name(name):
            return method
    raise unknown("method", name, METHODS)
