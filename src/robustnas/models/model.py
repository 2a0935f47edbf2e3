"""A classifier that is ready to use, and the files that hold one whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from robustnas.core import migrate
from robustnas.core.errors import UsageError
from robustnas.core.resizing import STRETCH, Resizing
from robustnas.core.seeds import digest
from robustnas.data.provenance import DataRecord
from robustnas.models.class_names import read_class_names
from robustnas.models.modules import as_usage_error
from robustnas.models.traced import Traced, trace
from robustnas.networks.graph import Shape
from robustnas.networks.logits import unwrapped
from robustnas.networks.weights import read_tensor_file, tensor_file_bytes, tensors_digest
from robustnas.spaces.saved import ModelCard, card_from, network_from

_CARD = "_robustnas_card"


@dataclass(frozen=True)
class Model:
    """A classifier of [0, 1] images, with whatever its file says about it."""

    module: nn.Module
    image_shape: Shape | None = None
    classes: list[str] | None = None
    resizing: Resizing = STRETCH
    card: ModelCard | None = None
    """Only a model that was trained here has one."""
    code: str = ""
    """A digest of whatever decides its logits besides the weights."""
    normalises: bool = False
    """Whether it is known to take [0, 1] images as they are."""
    record: DataRecord | None = None
    """Its record of the data that it was trained on."""
    training: Mapping[str, Any] = field(default_factory=dict)
    """The `eps`, `threats` and `seed` that it was trained with, as far as they are known."""
    source: dict[str, str] | None = None
    """Of an ONNX file: a digest of the `weights` that were exported, and perhaps the `path` to them."""

    @classmethod
    def of(cls, module: nn.Module, card: ModelCard | None, code: str = "") -> "Model":
        if card is None:
            return cls(module, code=code)
        known = card.skeleton.image_shape, card.classes, card.resizing
        return cls(
            module, *known, card, code, normalises=True, record=record_of(card), training=card.training
        )

    @classmethod
    def exported(cls, module: nn.Module, details: Mapping[str, Any], path: Path) -> "Model":
        """An exported model, with the details that were stored in its file."""
        details = migrate.export_details(dict(details), path)
        migrate.check_format(details, path)
        shape, ours = details.get("image_shape"), "cropped" in details
        record = DataRecord(**details["data"]) if details.get("data") else None
        return cls(
            module,
            tuple(shape) if shape else None,
            details.get("classes") and read_class_names(details["classes"]),
            Resizing(**details.get("resizing", {})),
            code=details["code"],
            normalises=ours,
            record=record,
            training=details.get("training", {}),
            source=details.get("source"),
        )

    def details(self) -> dict[str, Any]:
        """What an export stores, for `exported`. It holds no path of this machine."""
        return {
            "format": migrate.FORMAT,
            "classes": self.classes,
            "image_shape": self.image_shape,
            "cropped": self.resizing.crops,
            "resizing": self.resizing,
            "training": {
                key: self.training[key] for key in ("eps", "threats", "seed") if key in self.training
            },
            "data": self.record and self.record.for_export(),
        }

    def identity(self) -> dict[str, str]:
        """What a stored figure must match to be reused."""
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        return {"weights": tensors_digest(tensors)[:16], "code": self.code}


def record_of(card: ModelCard | None) -> DataRecord | None:
    return DataRecord(**card.data) if card and card.data else None


def remember(module: nn.Module, card: ModelCard | None) -> nn.Module:
    """Let the module carry its card, so that it can be trained further or exported with nothing beside it."""
    vars(module)[_CARD] = card
    return module


def card_of(module: nn.Module) -> ModelCard | None:
    return vars(module).get(_CARD)


def model_bytes(module: nn.Module, card: ModelCard) -> bytes:
    """The module's own state dict. For an outside model, the header has its trace, or why there is none."""
    state = unwrapped(module).state_dict()
    if card.origin == "architecture":  # the auxiliary head serves training only
        kept = {name: tensor for name, tensor in state.items() if not name.startswith("auxiliary_head.")}
        return tensor_file_bytes(kept, "model", {"card": card})
    try:
        details = {"trace": trace(module, card.skeleton.image_shape)}
    except UsageError as error:
        details = {"untraced": str(error)}
    return tensor_file_bytes(state, "model", {"card": card, **details})


def read_model_file(path: Path) -> Model:
    """Any model that was trained here, in eval mode. Reading it runs no code."""
    state, details = read_tensor_file(path, "model")
    card = card_from(details, path)
    if card.origin == "architecture":
        network = network_from(state, card, path)
        return Model.of(network, card, card.arch)
    if "trace" not in details:
        name = "file.py:factory" if card.origin == "module" else card.arch
        raise UsageError(
            f"{path} holds weights alone, because {details.get('untraced')}. Give the model as {name}, "
            "with this file as --weights, or as --init to train it."
        )
    with as_usage_error(f"The trace in {path} cannot be read"):
        return Model.of(Traced(state, details["trace"]), card, digest(details["trace"])[:16])
