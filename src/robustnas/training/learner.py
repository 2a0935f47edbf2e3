"""A network with its optimiser: one training step, and the tensors that a checkpoint holds."""

import copy

import torch
from torch import Tensor, nn

from robustnas.networks.native.training import NativeTraining
from robustnas.networks.network import LayerTree, Network
from robustnas.networks.weights import State
from robustnas.training.objectives import Objective
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import Recipe

_NORM_MOMENTUM = 0.1


def section(tensors: State, name: str) -> State:
    return {
        key.removeprefix(f"{name}/"): value for key, value in tensors.items() if key.startswith(f"{name}/")
    }


class Learner:
    def __init__(self, network: LayerTree, recipe: Recipe, objective: Objective, ranks: Ranks) -> None:
        self.network = network.to(ranks.device).train()
        network.use_channels_last()
        self.candidate = copy.deepcopy(network) if recipe.averaging else network
        """The weights that are validated and delivered."""
        self._auxiliary = isinstance(network, Network) and network.graph.auxiliary is not None
        self._norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        self._recipe = recipe
        self._objective = objective
        self._dead = _dead_parameters(network)
        for parameter in self._dead:  # DistributedDataParallel would wait for their gradients
            parameter.requires_grad_(False)
        self._model = ranks.wrap(NativeTraining(network))
        self._optimiser = torch.optim.SGD(
            network.parameters(), recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay, foreach=True
        )
        self._mixed = recipe.mixed_precision and ranks.device.type == "cuda"
        needs_scaling = self._mixed and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._low_type = torch.float16 if needs_scaling else torch.bfloat16
        self.scaler = torch.amp.GradScaler("cuda", enabled=needs_scaling)

    def step(self, images: Tensor, labels: Tensor, rate: float, number: int) -> Tensor:
        """Take step `number`, and return its loss without waiting for the device."""
        attacked = self._objective.attacked(self.network, images, labels)
        with torch.autocast("cuda", self._low_type, enabled=self._mixed):
            loss = self._objective.loss(self._model, images, attacked, labels, self._auxiliary)
        self._optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        if self._recipe.clip:
            self.scaler.unscale_(self._optimiser)
            nn.utils.clip_grad_norm_(self.network.parameters(), self._recipe.clip, foreach=True)
        self._optimiser.param_groups[0]["lr"] = rate
        self.scaler.step(self._optimiser)
        self.scaler.update()
        if self.candidate is not self.network:
            self._average(min(self._recipe.averaging, (1 + number) / (10 + number)))
        return loss.detach()

    def pace_statistics(self, number: int, total: int) -> None:
        """At BN's usual momentum, a training of few steps would end with its first statistics."""
        for norm in self._norms:
            norm.momentum = min(max(_NORM_MOMENTUM, 1 / (number + 1), 30 / total), 1.0)

    def finish(self, state: State) -> None:
        for norm in self._norms:
            norm.momentum = _NORM_MOMENTUM
        self.network.load_state_dict(state)
        self.network.zero_grad()
        self.network.requires_grad_(True).eval()
        self.network.drop_path = 0.0

    def tensors(self) -> State:
        named = ((name, self._optimiser.state.get(p, {})) for name, p in self.network.named_parameters())
        sections = {
            "network": self.network.state_dict(),
            "momentum": {
                name: state["momentum_buffer"] for name, state in named if "momentum_buffer" in state
            },
            "average": {} if self.candidate is self.network else self.candidate.state_dict(),
        }
        return {f"{name}/{key}": value for name, state in sections.items() for key, value in state.items()}

    def restore(self, tensors: State) -> None:
        self.network.load_state_dict(section(tensors, "network"))
        if self.candidate is not self.network:
            self.candidate.load_state_dict(section(tensors, "average"))
        for name, momentum in section(tensors, "momentum").items():
            parameter = self.network.get_parameter(name)
            self._optimiser.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)

    @torch.no_grad()
    def _average(self, decay: float) -> None:
        for mean, value in zip(
            self.candidate.state_dict().values(), self.network.state_dict().values(), strict=True
        ):
            mean.copy_(mean.lerp(value, 1 - decay) if mean.is_floating_point() else value)


def _dead_parameters(network: LayerTree) -> list[nn.Parameter]:
    if not isinstance(network, Network):
        return []
    used = {network.graph.layers[step.position].name for step in network.graph.training_steps}
    return [
        parameter for name, parameter in network.named_parameters() if name.rpartition(".")[0] not in used
    ]
