"""The multi-fidelity surrogate of ES-CRNA-ME's Section 3.3. The paper leaves its design open."""

from collections.abc import Sequence

import torch
from torch import nn

from robustnas.core.isolation import seeded
from robustnas.core.records import Outcome
from robustnas.strategies.base import standard_ranks
from robustnas.strategies.domain import Domain

_WIDTH = 64


class Surrogate:
    """An MLP from an architecture's features to its rank. Ranks put both fidelities on one scale."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self._domain = domain
        inputs = domain.features([]).shape[1]
        with seeded(seed):
            self._network = nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    @torch.enable_grad()
    def fit(self, outcomes: Sequence[Outcome], steps: int) -> None:
        """Continue from the present weights, so that a later call fine-tunes an earlier one."""
        features = self._features([outcome.arch for outcome in outcomes])
        targets = torch.tensor(
            standard_ranks([outcome.sort_score for outcome in outcomes]), dtype=torch.float32
        )
        optimiser = torch.optim.Adam(self._network.parameters(), lr=0.01, weight_decay=0.01)
        for _ in range(steps):
            optimiser.zero_grad()
            nn.functional.mse_loss(self._network(features)[:, 0], targets).backward()
            optimiser.step()

    @torch.no_grad()
    def predict(self, archs: Sequence[str]) -> dict[str, float]:
        return dict(zip(archs, self._network(self._features(archs))[:, 0].tolist(), strict=True))

    def _features(self, archs: Sequence[str]) -> torch.Tensor:
        return torch.tensor(self._domain.features(archs), dtype=torch.float32)
