"""Every method by name."""

from pathlib import Path

from robustnas.core.errors import unknown
from robustnas.core.registry import fold_name
from robustnas.methods.auto.procedure import Auto
from robustnas.methods.base import Method, search_flags
from robustnas.methods.search_then_train import SearchThenTrain
from robustnas.options.run import RunOptions
from robustnas.runs.folder import MANIFEST, RunFolder

# Left alone, ZCP favours cells whose gradients vanish. Its authors kept only cells with two skips.
_ZCP_SKIPS = {"zcp": 2}

METHODS = {
    "auto": Method(
        "The default: fits a residual network to the limits, the data and the time, and trains it rapidly.",
        Auto,
        space="residual",
    ),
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


def method_name(options: RunOptions) -> str:
    """The one given. Otherwise `auto`, unless a flag or the folder being resumed belongs to `proxy`."""
    if options.method is None:
        return "proxy" if search_flags(options) or _stored_method(options.out) == "proxy" else "auto"
    for name in METHODS:
        if fold_name(name) == fold_name(options.method):
            return name
    raise unknown("method", options.method, METHODS)


def _stored_method(out: str | Path | None) -> str | None:
    if out is None or not (Path(out) / MANIFEST).is_file():
        return None
    return RunFolder.read(Path(out)).settings.get("method")
