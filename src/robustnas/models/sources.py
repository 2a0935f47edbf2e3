"""What users may give as MODEL, and matching it to a data set."""

import importlib.util
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustnas.core.devices import choose_device
from robustnas.core.errors import UsageError, excerpt, first_line, some
from robustnas.core.isolation import seeded
from robustnas.data.dataset import Dataset, Split
from robustnas.data.decoded import label_key
from robustnas.data.loading import Data, load_data
from robustnas.models.architectures import is_path, resolve_arch, skeleton_for
from robustnas.models.exported import read_pt2
from robustnas.networks.graph import Shape
from robustnas.networks.network import Network
from robustnas.networks.weights import load_strictly, read_state
from robustnas.runs.folder import MODEL, RunFolder
from robustnas.spaces.catalogue import build_network
from robustnas.spaces.saved import read_model

Channels = str | Sequence[float] | None
_FACTORY = re.compile(r"(.+\.py):(\w+)")


@dataclass(frozen=True)
class Model:
    """A classifier of [0, 1] images, with whatever its file says about it."""

    module: nn.Module
    image_shape: Shape | None = None
    classes: list[str] | None = None
    cropped: bool = False

    @classmethod
    def described(cls, module: nn.Module, details: dict[str, Any]) -> "Model":
        shape = details.get("image_shape")
        return cls(
            module, tuple(shape) if shape else None, details.get("classes"), details.get("cropped", False)
        )


@dataclass(frozen=True)
class ModelSource:
    """MODEL with its options."""

    name: str | Path
    weights: str | Path | None = None
    mean: Channels = None
    std: Channels = None
    cells: int | None = None
    channels: int | None = None

    @property
    def needs_weights(self) -> bool:
        """Whether it names only code or an architecture."""
        return self._stored_file() is None

    def stored(self, device: torch.device) -> Model | None:
        """The model, if its file holds it whole."""
        path = self._stored_file()
        if path is None or self.weights is not None:
            return None
        if path.suffix.lower() == ".pt2":
            return self._normalising(Model.described(*read_pt2(path, device)), device)
        network, card = read_model(path)
        if self.mean is not None or self.std is not None:
            raise UsageError(f"{path} has its own normalisation inside. Leave out --mean and --std.")
        return Model(network.to(device), card.skeleton.image_shape, card.classes, card.cropped)

    def for_data(self, dataset: Dataset, device: torch.device) -> Model:
        """The model, built to fit `dataset` if it is not stored whole."""
        if model := self.stored(device):
            return model
        if factory := _FACTORY.fullmatch(str(self.name)):
            module = _from_factory(Path(factory[1]), factory[2])
            if self.weights is not None:
                load_strictly(module, read_state(Path(self.weights)), Path(self.weights))
            return self._normalising(Model(module.to(device).eval()), device)
        if self._stored_file() == Path(self.name):
            raise UsageError(f"{self.name} has its weights inside. Leave out --weights.")
        arch = resolve_arch(self.name)
        if self.weights is None:
            raise UsageError(
                f"{excerpt(self.name)} is an untrained architecture. Give its --weights, or train it."
            )
        state = read_state(Path(self.weights))
        skeleton = replace(
            skeleton_for(self.name, dataset, self.cells, self.channels),
            stem="imagenet" if any("stem0." in name for name in state) else "cifar",
            auxiliary=any("auxiliary_head." in name for name in state),
        )
        network = build_network(arch, skeleton, seed=0)
        load_strictly(network, state, Path(self.weights))
        return self._normalising(Model(network.to(device).eval(), dataset.image_shape), device)

    def _stored_file(self) -> Path | None:
        path, suffix = Path(self.name), Path(self.name).suffix.lower()
        if suffix in (".pt2", ".safetensors"):
            if not path.is_file():
                raise UsageError(f"There is no file {path}. Check the path.")
            return path
        if suffix in (".pt", ".pth", ".ckpt", ".bin", ".tar", ".py"):
            raise UsageError(
                f"{path} alone is not a model. Give file.py:factory or an architecture, with --weights."
            )
        if suffix == ".onnx":
            raise UsageError(
                "An ONNX file has no gradients to attack with. Give the run folder or a .pt2 file."
            )
        return path / MODEL if is_path(path) and (path / MODEL).is_file() else None

    def _normalising(self, model: Model, device: torch.device) -> Model:
        if self.mean is None and self.std is None:
            return model
        mean, std = _channel_values("mean", self.mean, 0), _channel_values("std", self.std, 1)
        if min(std) <= 0:
            raise UsageError("Every value of --std must be above zero.")
        if isinstance(model.module, Network):
            model.module.normalise_with(mean, std)
            return model
        return replace(model, module=Normalised(model.module, mean, std).to(device))


class Normalised(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1))

    def forward(self, images: Tensor) -> Any:
        return self.model((images - self.mean) / self.std)


def _channel_values(name: str, given: Channels, default: float) -> list[float]:
    try:
        parts = re.split(r"[,\s]+", given.strip("()[] ")) if isinstance(given, str) else given
        values = [float(part) for part in ([default] if parts is None else parts)]
    except ValueError:
        values = []
    if not values or not all(abs(value) <= 10 for value in values):
        raise UsageError(
            f"Write --{name} as one number a channel on the [0, 1] scale, such as 0.49,0.48,0.45."
        )
    return values


def _from_factory(path: Path, name: str) -> nn.Module:
    """Run the user's file, with its folder importable as it is for a script."""
    spec = importlib.util.spec_from_file_location(f"robustnas_factory_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UsageError(f"There is no file {path}. Check the path.")
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with seeded(0):
            spec.loader.exec_module(code)
            module = getattr(code, name)()
    except Exception as error:
        raise UsageError(
            f"{path}:{name}() failed with {type(error).__name__}: {first_line(error)}."
        ) from error
    finally:
        sys.path.remove(folder)
    if not isinstance(module, nn.Module):
        raise UsageError(
            f"{path}:{name}() must return a torch.nn.Module, but returned {type(module).__name__}."
        )
    return module


def open_models(
    sources: Sequence[ModelSource], data: Data, image_size: int | str | None, device: torch.device
) -> tuple[list[Model], Dataset]:
    """The models, and the data at the size that they were built for."""
    stored = [source.stored(device) for source in sources]
    shape = next((model.image_shape for model in stored if model and model.image_shape), None)
    dataset = load_data(
        data, image_size=image_size or (shape and shape[1:]), image_channels=shape and shape[0]
    )
    models = [
        model or source.for_data(dataset, device) for model, source in zip(stored, sources, strict=True)
    ]
    for model, source in zip(models, sources, strict=True):
        try:
            with torch.no_grad(), seeded(0, device):
                model.module(dataset.test.subset(slice(2)).tensors(device)[0])
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise UsageError(
                f"{excerpt(source.name)} cannot run on the {dataset.image_shape} images of {dataset.name} "
                f"({first_line(error)}). Check --data, --image-size, --mean and --std."
            ) from None
    return models, dataset


def labelled_for(model: Model, dataset: Dataset) -> Split:
    """The test images, with labels numbered as the model numbers its classes."""
    ours, theirs = ([label_key(name) for name in names] for names in (model.classes or [], dataset.classes))
    unnamed = any(all(name.isdecimal() for name in names) for names in (ours, theirs))
    if ours != theirs and set(theirs) <= set(ours):
        return replace(
            dataset.test, labels=np.array([ours.index(name) for name in theirs])[dataset.test.labels]
        )
    if not ours or ours == theirs or (unnamed and len(ours) == len(theirs)):
        return dataset.test
    raise UsageError(
        f"The model's classes are {some(model.classes or [])}, but {dataset.name} has "
        f"{some(dataset.classes)}. Give the data that it was trained for with --data."
    )


def whole_model(name: str | Path, device: torch.device) -> Model:
    if model := ModelSource(name).stored(device):
        return model
    if is_path(name):
        kind = RunFolder.read(Path(name)).kind
        raise UsageError(
            f"{name} holds a `{kind}` without a trained model. Finish it, or train its architecture."
        )
    raise UsageError(
        f"There is no trained model at {excerpt(name)}. Give a run folder, a .safetensors or a .pt2 file."
    )


def load(path: str | Path, *, device: str = "cpu") -> nn.Module:
    """The trained model in a run folder or a model file, in eval mode. Its `classes` has the class names."""
    model = whole_model(path, choose_device(device))
    vars(model.module)["classes"] = model.classes
    return model.module
