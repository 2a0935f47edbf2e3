"""The multi-fidelity surrogate of ES-CRNA-ME's Section 3.3. The paper leaves its design open."""

from collections.abc import Sequence

import torch
from torch import nn

from robustnas.core.isolation import seeded
from robustnas.core.records import Outcome
from robustnas.strategies.base import standard_ranks
from robustnas.strategies.domain import Domain

_WIDTH = 64
_JOINT_SCALE = 0.2
"""Leaves more to the weight decay, or the MLP would learn the low fidelity's noise."""
_LEAST_NOISE = 0.05
"""Of the ranks' variance. Without it, a sample that the MLP has memorised would take all the weight."""


class Surrogate:
    """An MLP from an architecture's features to its rank. Ranks put both fidelities on one scale."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self._domain = domain
        inputs = domain.features([]).shape[1]
        with seeded(seed):
            self._network = nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    @torch.enable_grad()
    def fit(self, samples: Sequence[Sequence[Outcome]], steps: int) -> None:
        """Continue from the present weights, on one sample for each fidelity.

        Several are fitted together, each weighted by the inverse of its noise, which its residuals estimate.
        """
        data = [(self._features([each.arch for each in sample]), _ranks(sample)) for sample in samples]
        optimiser = torch.optim.Adam(self._network.parameters(), lr=0.01, weight_decay=0.01)
        for _ in range(steps):
            optimiser.zero_grad()
            errors = [self._network(features)[:, 0] - ranks for features, ranks in data]
            (errors[0].square().mean() if len(errors) == 1 else _weighted_loss(errors)).backward()
            optimiser.step()

    @torch.no_grad()
    def predict(self, archs: Sequence[str]) -> dict[str, float]:
        return dict(zip(archs, self._network(self._features(archs))[:, 0].tolist(), strict=True))

    def _features(self, archs: Sequence[str]) -> torch.Tensor:
        return torch.tensor(self._domain.features(archs), dtype=torch.float32)


def _ranks(sample: Sequence[Outcome]) -> torch.Tensor:
    return torch.tensor(standard_ranks([outcome.sort_score for outcome in sample]), dtype=torch.float32)


def _weighted_loss(errors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Each sample has an offset of its own, since the archive's middle rank is a better network."""
    variances = torch.stack([each.var(correction=0) for each in errors])
    weights = torch.tensor([len(each) for each in errors]) / (variances.detach() + _LEAST_NOISE)
    return _JOINT_SCALE * weights @ variances / weights.sum()
