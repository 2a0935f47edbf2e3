"""SGD, and Muon for the filters."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from robustnas.networks.backends import backend_of
from robustnas.networks.native.muon import NativeMuon
from robustnas.networks.weights import State
from robustnas.training.recipes import Recipe

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 4


def orthogonalised(matrix: Tensor) -> Tensor:
    """About U·Vᵀ, for `matrix` = U·S·Vᵀ: the quintic Newton-Schulz iteration of Jordan et al. (2024)."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    tall = matrix.shape[0] > matrix.shape[1]
    x: Tensor = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.T if tall else x


class Optimiser(torch.optim.SGD):
    """SGD. With a `filter_lr`, its momentum is Nesterov's, and convolutions' filters follow Muon.

    Muon (Jordan et al., 2024) treats a filter bank as an outputs × (inputs·height·width) matrix, and steps
    along its orthogonalised momentum. It departs from their five iterations by taking four.
    """

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._named = dict(network.named_parameters())
        self._recipe = recipe
        self._native = NativeMuon(_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS)
        filters = [p for p in self._named.values() if recipe.filter_lr and _is_filter_bank(p)]
        taken = set(map(id, filters))
        rest = [p for p in self._named.values() if id(p) not in taken]
        nesterov = (recipe.nesterov or bool(recipe.filter_lr)) and recipe.momentum > 0
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if recipe.decay_norms or p.ndim > 1]},
            {"params": [p for p in rest if not recipe.decay_norms and p.ndim <= 1], "weight_decay": 0.0},
            {"params": filters},
        ]
        super().__init__(
            groups,
            recipe.lr,
            recipe.momentum,
            weight_decay=recipe.weight_decay,
            nesterov=nesterov,
            foreach=backend_of(next(iter(self._named.values())).device).fuses_lists,
        )

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        if self._recipe.trust:
            self._raise_small_gradients(self._recipe.trust)
        filters = self.param_groups.pop()
        try:
            super().step()
        finally:
            self.param_groups.append(filters)
        weights = [weight for weight in filters["params"] if weight.grad is not None]
        if weights:
            self._muon_step(weights, self._recipe.filter_lr * filters["lr"] / self._recipe.lr)

    def _muon_step(self, weights: list[Tensor], rate: float) -> None:
        for weight in weights:
            if "momentum_buffer" not in self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
        lengths = [rate * math.sqrt(max(1, len(weight) / weight[0].numel())) for weight in weights]
        beta, kept = self._recipe.momentum, 1 - rate * float(self._recipe.filter_decay)
        if self._native.step(weights, momenta, lengths, friction=beta, kept=kept):
            return
        for weight, momentum, length in zip(weights, momenta, lengths, strict=True):
            assert weight.grad is not None
            momentum.mul_(beta).add_(weight.grad)
            # In this order a channels-last bank is a matrix without a copy.
            ahead = weight.grad.add(momentum, alpha=beta).permute(0, 2, 3, 1)
            direction = orthogonalised(ahead.reshape(len(weight), -1))
            weight.mul_(kept).permute(0, 2, 3, 1).sub_(direction.reshape(ahead.shape), alpha=length)

    def _raise_small_gradients(self, trust: float) -> None:
        """LARS (You et al., 2017), as a floor: ‖g‖ becomes at least trust·‖w‖ for each tensor of 2+ axes.

        Pretraining can leave weights so large that plain SGD hardly turns them.
        """
        for weight in self._named.values():
            if weight.ndim > 1 and weight.grad is not None:
                weight.grad.mul_((trust * weight.norm() / (weight.grad.norm() + 1e-12)).clamp_min(1))

    def momenta(self) -> State:
        states = ((name, self.state.get(parameter, {})) for name, parameter in self._named.items())
        return {name: state["momentum_buffer"] for name, state in states if "momentum_buffer" in state}

    def restore(self, momenta: State) -> None:
        self.state.clear()
        for name, momentum in momenta.items():
            parameter = self._named[name]
            self.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)


def _is_filter_bank(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and len(parameter) > 1
