"""A trained network in one safetensors file, with all that is needed to rebuild and feed it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from robustnas.core.errors import UsageError
from robustnas.core.resizing import STRETCH, Resizing
from robustnas.networks.network import Network
from robustnas.networks.weights import (
    DamagedFileError,
    State,
    load_strictly,
)
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network, tidy_arch

Origin = Literal["architecture", "factory", "hub", "module"]


@dataclass(frozen=True)
class ModelCard:
    arch: str
    """For an outside model, the name that it was given by."""
    skeleton: Skeleton
    classes: list[str]
    mean: list[float] | None = None
    std: list[float] | None = None
    resizing: Resizing = STRETCH
    origin: Origin = "architecture"
    data: dict[str, Any] | None = field(default=None, repr=False)
    """A `DataRecord`: where its data is, its pixel scale, and the hashes of the images that it saw."""
    training: dict[str, Any] = field(default_factory=dict)
    """What `train` recorded: a digest of its settings, the radius, and each epoch's figures."""

    def network(self, seed: int, *, auxiliary: bool = False) -> Network:
        network = build_network(self.arch, replace(self.skeleton, auxiliary=auxiliary), seed)
        if self.mean and self.std:
            network.normalise_with(self.mean, self.std)
        return network


def card_from(details: Mapping[str, Any], path: Path) -> ModelCard:
    """The card in a model file's details."""
    try:
        stored = {f.name: details["card"][f.name] for f in fields(ModelCard) if f.name in details["card"]}
        return ModelCard(
            **{
                **stored,
                "skeleton": Skeleton(**stored["skeleton"]),
                "resizing": Resizing(**stored["resizing"]),
            }
        )
    except (KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} has a damaged header ({error}). Restore it from a copy.") from None


def network_from(state: State, card: ModelCard, path: Path) -> Network:
    try:
        network = replace(card, arch=tidy_arch(card.arch)).network(seed=0)
    except UsageError as error:
        raise UsageError(
            f"The network in {path} cannot be built. If a plug-in defines its space or its operations, "
            f"install or register that first. {error}"
        ) from None
    load_strictly(network, state, path)
    return network.eval()
