"""What users may give as MODEL, and matching it to a data set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from robustnas.core.devices import choose_device
from robustnas.core.errors import UsageError, excerpt
from robustnas.core.isolation import call_for_logits, evaluating, placement, seeded
from robustnas.core.progress import log
from robustnas.data.dataset import Dataset
from robustnas.data.evaluation import EvaluationData, load_for_evaluation
from robustnas.data.loading import Data
from robustnas.data.record import DataRecord
from robustnas.models.adapter import Adapter, Normalisation, blaming, copy_of, normalisation_from, unwrapped
from robustnas.models.adapter import Channels as Channels
from robustnas.models.architectures import is_path, model_file_in, resolve_arch, skeleton_for
from robustnas.models.checkpoints import Checkpoint
from robustnas.models.factories import ClassCountError, Factory, module_digest
from robustnas.models.heads import head_names, resize_head
from robustnas.models.hub import read_pretrained, repository_of
from robustnas.models.labels import ClassNames, read_class_names
from robustnas.models.labels import labelled_for as labelled_for
from robustnas.models.model import Model as Model
from robustnas.models.model import card_of, read_model_file, record_of, remember
from robustnas.models.onnx_files import read_onnx
from robustnas.models.pt2 import read_pt2
from robustnas.models.starting import Anything
from robustnas.networks.network import Network
from robustnas.runs.folder import MODEL
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network, check_sizes


@dataclass(frozen=True)
class ModelSource:
    """MODEL with its options."""

    name: Anything
    weights: str | Path | None = None
    mean: Channels = None
    std: Channels = None
    cells: int | None = None
    channels: int | None = None
    classes: ClassNames | None = None
    takes_onnx: bool = False

    @property
    def label(self) -> str:
        """How messages and tables name it."""
        if isinstance(self.name, nn.Module):
            return type(unwrapped(self.name)).__name__
        path = self._path()
        return str(getattr(self.name, "arch", self.name) if path is None else path)

    @property
    def needs_weights(self) -> bool:
        """Whether it names only code or an architecture."""
        return not (isinstance(self.name, nn.Module) or repository_of(self.name) or self.file())

    def file(self) -> Path | None:
        """The file that holds it whole, if there is one."""
        if (path := self._path()) is None or Factory.named(path) or repository_of(path):
            return None
        suffix = path.suffix.lower()
        if suffix in (".pt2", ".safetensors", ".onnx") and not path.is_dir():
            if not path.is_file():
                raise UsageError(f"There is no file {path}. Check the path.")
            return path
        if suffix in (".pt", ".pth", ".ckpt", ".bin", ".tar", ".py") and not path.is_dir():
            raise UsageError(
                f"{path} alone is not a model. Give file.py:factory or an architecture, with --weights."
            )
        return path / MODEL if is_path(path / MODEL) else None

    def stored(self, device: torch.device, classes: int | None = None) -> Model | None:
        """The model, unless it must be built to fit the data, which has `classes` classes."""
        checkpoint = None if self.weights is None else Checkpoint.read(self.weights)
        given, path = normalisation_from(self.mean, self.std), self.file()
        if isinstance(self.name, nn.Module):
            at_home = checkpoint is None and placement(self.name, torch.empty(0))[0] == device
            module = self.name if at_home else copy_of(self.name)
            model = Model.of(module, card_of(module), module_digest(module))
        elif factory := Factory.named(self.name):
            names = self._class_names() or (checkpoint and checkpoint.card and checkpoint.card.classes)
            try:
                module, code = factory.make(0, len(names) if names else classes, insist=bool(names))
            except ClassCountError:
                return None
            model = Model(module, code=code)
        elif repository := repository_of(self.name):
            model, given = read_pretrained(repository, given, headless=checkpoint is not None), None
        elif path is None or (checkpoint is not None and path != self._path()):
            return None
        elif checkpoint is not None:
            raise UsageError(f"{path} has its weights inside. Leave out --weights.")
        elif path.suffix.lower() == ".pt2":
            model = Model.described(*read_pt2(path, device), path)
        elif path.suffix.lower() == ".onnx":
            if not self.takes_onnx:
                raise UsageError(
                    f"{path} is an ONNX file, which has no gradients. `evaluate` and `predict` take one; "
                    "here, give the run folder or a .pt2 file."
                )
            model = Model.described(*read_onnx(path), path)
        else:
            model = read_model_file(path)
        built = (model.card.skeleton.cells, model.card.skeleton.channels) if model.card else (None, None)
        if self.cells not in (None, built[0]) or self.channels not in (None, built[1]):
            raise UsageError(f"{self.label} has a size of its own. Leave out --cells and --channels.")
        return self._finished(model, checkpoint, given, device)

    def for_data(self, dataset: Dataset, device: torch.device) -> Model:
        """The model, built to fit `dataset` if it is an architecture."""
        if model := self.stored(device, len(dataset.classes)):
            return model
        assert not isinstance(self.name, nn.Module)
        arch = resolve_arch(self.name)
        if self.weights is None:
            raise UsageError(
                f"{excerpt(self.label)} is an untrained architecture. Give its --weights, or train it."
            )
        check_sizes([arch], self.cells, self.channels, dataset.image_shape)
        checkpoint = Checkpoint.read(self.weights)
        names = self._class_names() or (checkpoint.card.classes if checkpoint.card else dataset.classes)
        skeleton = replace(
            skeleton_for(self.name, dataset, self.cells, self.channels),
            classes=len(names),
            stem="imagenet" if any("stem0." in name for name in checkpoint.tensors) else "cifar",
            auxiliary=any("auxiliary_head." in name for name in checkpoint.tensors),
        )
        model = Model(build_network(arch, skeleton, seed=0), dataset.image_shape, code=arch)
        return self._finished(model, checkpoint, normalisation_from(self.mean, self.std), device)

    def record(self) -> DataRecord | None:
        """What --weights remember of their data, if they were trained here."""
        is_ours = self.weights is not None and (
            Path(self.weights).is_dir() or Path(self.weights).suffix == ".safetensors"
        )
        return record_of(Checkpoint.read(str(self.weights)).card) if is_ours else None

    def _path(self) -> Path | None:
        if isinstance(self.name, str | Path):
            return Path(self.name)
        found = getattr(self.name, "model", None) or getattr(self.name, "path", None)
        return Path(found) if isinstance(found, str | Path) else None

    def _class_names(self) -> list[str] | None:
        return None if self.classes is None else read_class_names(self.classes)

    def _finished(
        self, model: Model, checkpoint: Checkpoint | None, given: Normalisation | None, device: torch.device
    ) -> Model:
        """With --weights, --mean, --std and --classes applied, on the device."""
        if given is not None and model.normalises:
            raise UsageError(f"{self.label} has its own normalisation inside. Leave out --mean and --std.")
        if checkpoint is not None:
            model, card = _with_weights(model, checkpoint), checkpoint.card
            if given is None and card and card.mean and card.std and not isinstance(model.module, Adapter):
                given = card.mean, card.std
        elif Factory.named(self.name):
            caution = f"{self.label} was given no --weights, so it has whatever weights it makes or loads."
            model = replace(model, notes=[*model.notes, caution])
        module = model.module
        if given is not None and isinstance(module, Network) and module is not self.name:
            module.normalise_with(*given)
        elif given is not None:
            module = Adapter(module, given)
        return replace(model, module=module.to(device), classes=self._class_names() or model.classes)


def _with_weights(model: Model, checkpoint: Checkpoint) -> Model:
    """Weights that were trained here bring their card, and may have another head than the code makes."""
    inner, card = unwrapped(model.module), checkpoint.card
    if card is not None and card.origin != "architecture":
        with blaming(f"{checkpoint.name} was not trained from this model"), evaluating(model.module):
            images = torch.zeros(2, *card.skeleton.image_shape)
            if call_for_logits(model.module, images).shape[1] != len(card.classes):
                resize_head(inner, head_names(model.module, images), len(card.classes))
    found = checkpoint.load_into(inner)
    if card is not None:
        model = Model.of(model.module, card, model.code)
    return replace(model, notes=[*model.notes, *found.notes], warnings=[*model.warnings, *found.warnings])


def check_runs(model: Model, label: str, images: torch.Tensor) -> None:
    """Run the model once, so that one which cannot take these images is refused with the cause."""
    with (
        blaming(
            f"{excerpt(label)} cannot run on images of {tuple(images.shape[1:])}",
            "Check the data, the image size, --mean and --std.",
        ),
        evaluating(model.module),
        seeded(0, images.device),
        torch.no_grad(),
    ):
        logits = call_for_logits(model.module, images, placement(model.module, images)[1])
        if logits.ndim != 2 or len(logits) != len(images):
            raise UsageError(f"it returned {tuple(logits.shape)}, not a row of logits an image")
    if model.classes and len(model.classes) != logits.shape[1]:
        raise UsageError(
            f"{excerpt(label)} has {logits.shape[1]} outputs, but {len(model.classes)} class names. "
            "Give --classes one name an output, in order."
        )


def open_models(
    sources: Sequence[ModelSource],
    data: Data | None,
    image_size: int | str | None,
    device: torch.device,
    *,
    split: str | None = None,
    images: int | None = None,
    out: str | Path | None = None,
) -> tuple[list[Model], EvaluationData]:
    """The models, and the images to attack at the size that they were built for, as the data's `test`."""
    stored = [source.stored(device) for source in sources]
    first = next((model for model in stored if model and model.image_shape), Model(nn.Identity()))
    shape = first.image_shape
    records = [
        model.record if model else source.record() for model, source in zip(stored, sources, strict=True)
    ]
    dataset = load_for_evaluation(
        data,
        sorted(filter(None, records), key=lambda record: record.name is None),  # an ONNX file knows least
        split=split,
        images=images,
        image_size=image_size or (shape and shape[1:]),
        image_channels=shape and shape[0],
        cropped=first.cropped,
        out=out,
    )
    models = [
        model or source.for_data(dataset, device) for model, source in zip(stored, sources, strict=True)
    ]
    for model, source in zip(models, sources, strict=True):
        check_runs(model, source.label, dataset.test.subset(slice(2)).tensors(device)[0])
    return models, dataset


def whole_model(source: Anything | ModelSource, device: torch.device) -> Model:
    """A model that needs no data to be built."""
    source = source if isinstance(source, ModelSource) else ModelSource(source)
    if model := source.stored(device):
        return model
    if Factory.named(source.name):
        raise UsageError(f"{source.label} needs a number of classes. Name them with --classes.")
    if is_path(source.label):
        model_file_in(Path(source.label))
    raise UsageError(
        f"There is no trained model at {excerpt(source.label)}. Give a run folder, a model file, "
        "hf:REPOSITORY or file.py:factory."
    )


def shaped_model(source: ModelSource, shape: str | Sequence[int] | None, device: torch.device) -> Model:
    """A whole model that is known to run on its `image_shape`, which `shape` sets."""
    model = whole_model(source, device)
    if shape is not None:
        sides = re.split(r"[x×,\s]+", shape.strip("()[] ").lower()) if isinstance(shape, str) else shape
        if not (isinstance(sides, Sequence) and len(sides) == 3 and all(str(n).isdecimal() for n in sides)):
            raise UsageError(
                f"Write the image shape as channels, height and width, as in 3x32x32, not {shape}."
            )
        model = replace(model, image_shape=Skeleton(image_shape=tuple(sides)).image_shape)  # type: ignore[arg-type]
    if model.image_shape is None:
        raise UsageError(
            f"{source.label} does not record its image size. Give it as --image-shape 3x32x32, or in "
            "Python as image_shape=(3, 32, 32)."
        )
    check_runs(model, source.label, torch.zeros(2, *model.image_shape, device=device))
    return model


def load(path: Anything, *, device: str = "cpu", weights: str | Path | None = None) -> nn.Module:
    """A trained model, in eval mode. Its `classes` has the class names.

    A run folder or a `.safetensors` file runs no code, whatever was trained. A `.pt2` file and a factory
    file are code: load only those that you trust.

    Args:
        path: A run folder, a model file, a result, `hf:REPOSITORY` or `file.py:factory`.
        device: cpu, cuda, cuda:N or mps.
        weights: For a factory, a checkpoint or a run folder.

    Example:
        model = robustnas.load("runs/demo")
        name = model.classes[model(images).argmax(1)[0]]
    """
    model = whole_model(ModelSource(path, weights), choose_device(device))
    for text in (*model.notes, *model.warnings):
        log.warning(text)
    for part in model.module.modules():  # exported modules refuse eval()
        part.training = False
    if not hasattr(model.module, "classes"):
        vars(model.module)["classes"] = model.classes
    return remember(model.module, model.card)
