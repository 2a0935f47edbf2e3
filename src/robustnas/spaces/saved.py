"""A trained network in one safetensors file, with all that is needed to rebuild and feed it."""

from dataclasses import dataclass, replace
from pathlib import Path

from robustnas.networks.network import Network
from robustnas.networks.weights import load_strictly, read_tensor_file, tensor_file_bytes
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network, tidy_arch


@dataclass(frozen=True)
class ModelCard:
    arch: str
    skeleton: Skeleton
    classes: list[str]
    mean: list[float] | None = None
    std: list[float] | None = None
    cropped: bool = False

    def network(self, seed: int, *, auxiliary: bool = False) -> Network:
        network = build_network(self.arch, replace(self.skeleton, auxiliary=auxiliary), seed)
        if self.mean and self.std:
            network.normalise_with(self.mean, self.std)
        return network


def model_bytes(network: Network, card: ModelCard) -> bytes:
    """The auxiliary head serves training only, and is left out."""
    state = {
        name: tensor
        for name, tensor in network.state_dict().items()
        if not name.startswith("auxiliary_head.")
    }
    return tensor_file_bytes(state, "model", {"card": card})


def read_model(path: Path) -> tuple[Network, ModelCard]:
    state, details = read_tensor_file(path, "model")
    fields = details["card"]
    card = ModelCard(
        **{**fields, "arch": tidy_arch(fields["arch"]), "skeleton": Skeleton(**fields["skeleton"])}
    )
    network = card.network(seed=0)
    load_strictly(network, state, path)
    return network.eval(), card
