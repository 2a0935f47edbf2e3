"""Proxy scores for a list of architectures and models."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from robustnas.core.failures import warn_if_incomplete
from robustnas.core.notices import collecting
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset
from robustnas.evaluators.proxy import ArchScorer
from robustnas.execution.resources import Resources
from robustnas.models.for_training import card_for, inspected, untrained
from robustnas.models.spec import ModelSpec
from robustnas.proxies.base import Proxy
from robustnas.proxies.default import on_one_scale
from robustnas.runs.output import Output
from robustnas.searching.scores import ScoreRow, score_rows, scoring_settings, unmeasured_rows
from robustnas.spaces.base import Skeleton
from robustnas.spaces.saved import ModelCard


@dataclass(frozen=True)
class ScoreResult(Result):
    rows: list[ScoreRow]
    failures: int
    unmeasured: int = 0
    """Architectures that the machine failed to score. A repeat of the command tries them again."""


def score_models(
    specs: Sequence[ModelSpec],
    proxies: Mapping[str, Proxy],
    dataset: Dataset,
    skeleton: Skeleton,
    seed: int,
    output: Output,
    resources: Resources,
) -> ScoreResult:
    """Architectures are built at the size of `skeleton`. Two outside models of one name are numbered."""
    names, outside, identities, costs = [], dict[str, Callable[[int], nn.Module]](), [], {}
    for number, spec in enumerate(specs, start=1):
        name = spec.name
        if spec.origin != "architecture" or spec.is_pretrained:
            name = f"{name}#{number}" if name in outside or spec.origin == "architecture" else name
            card = card_for(spec, dataset)
            identity, costs[name] = inspected(spec, card)
            identities.append(identity)
            outside[name] = functools.partial(_module, spec, card)
        names.append(name)
    proxies = on_one_scale(proxies, [name for name in names if name not in outside], skeleton, len(outside))
    settings = scoring_settings(proxies, dataset, skeleton, seed) | {"archs": names}
    if outside:
        settings["models"] = identities
    with output.open("score", settings, growing=["proxies"]) as folder:
        scorer = ArchScorer(proxies, dataset.train, skeleton, seed, outside)
        rows = score_rows(names, scorer, skeleton, folder, resources, costs=costs)
        warn_if_incomplete(unmeasured := unmeasured_rows(rows))
        return folder.save_result(ScoreResult(rows, sum(len(row.failures) for row in rows), unmeasured))


def _module(spec: ModelSpec, card: ModelCard, seed: int) -> nn.Module:
    with collecting(forward=False):  # `inspected` has reported all this
        return untrained(spec, card, seed).module
