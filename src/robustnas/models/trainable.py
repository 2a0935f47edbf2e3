"""Something to train on a data set: it gives fresh modules, its identity, its size and its file."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable
from robustnas.core.isolation import logits_of, seeded
from robustnas.data.classes import match_classes
from robustnas.data.dataset import Dataset
from robustnas.data.record import DataRecord
from robustnas.models.adapter import Adapter, blaming, copy_of, unwrapped
from robustnas.models.factories import Factory, module_digest
from robustnas.models.heads import head_names, resize_head, with_new_head
from robustnas.models.model import Model, outside_model_bytes, record_of, remember
from robustnas.models.starting import Anything, StartingPoint, starting_point
from robustnas.models.starting import takes_size as takes_size
from robustnas.networks.weights import State, load_strictly, tensors_digest
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.saved import ModelCard, model_bytes


@dataclass
class _Made:
    module: nn.Module
    code: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Trainable:
    start: StartingPoint
    card: ModelCard

    @classmethod
    def of(cls, start: StartingPoint, dataset: Dataset) -> "Trainable":
        """Raises a UsageError if an outside model or the starting weights do not suit the data."""
        skeleton = Skeleton(len(dataset.classes), dataset.image_shape, *start.size)
        mean, std = start.normalisation or (None, None)
        record = jsonable(DataRecord.of(dataset).after(record_of(start.earlier)))
        card = ModelCard(
            start.name, skeleton, dataset.classes, mean, std, dataset.cropped, start.origin, record
        )
        made = cls(start, card)
        if made.outside or start.init is not None:
            made._facts  # noqa: B018
        return made

    @property
    def name(self) -> str:
        return self.start.name

    @property
    def outside(self) -> bool:
        return self.start.origin != "architecture"

    @property
    def pretrained(self) -> bool:
        return self.start.pretrained

    @property
    def params(self) -> int:
        return self._facts["params"] if self.outside else cost_of(self.name, self.card.skeleton).params

    @property
    def macs(self) -> int:
        return self._facts["macs"] if self.outside else cost_of(self.name, self.card.skeleton).macs

    @property
    def notes(self) -> list[str]:
        return self._facts["notes"] if self.outside or self.pretrained else []

    @property
    def warnings(self) -> list[str]:
        return [*self.start.warnings, *self._facts["warnings"]] if self.outside or self.pretrained else []

    def normalised(self, mean: list[float] | None, std: list[float] | None) -> "Trainable":
        """With the data's statistics, unless it is an outside model or has a normalisation to keep."""
        if self.outside or self.pretrained or self.card.mean is not None:
            return self
        return replace(self, card=replace(self.card, mean=mean, std=std))

    def identity(self) -> dict[str, object]:
        """For a run folder's settings: the architecture, or else the code, and any starting weights."""
        settings: dict[str, object] = {"arch": self.name, "skeleton": self.card.skeleton}
        if self.start.origin == "factory":
            settings["arch"] = self.name.replace("\\", "/").rpartition("/")[
                2
            ]  # it may be typed from elsewhere
        if self.outside:
            settings["model_code"] = self._facts["code"]
        if self.outside or self.pretrained:
            settings["starting_weights"] = self._facts["weights"]
        if self.start.normalisation is not None:
            settings["normalisation"] = self.start.normalisation
        return settings

    def fresh(self, seed: int, *, auxiliary: bool = False) -> nn.Module:
        """A new float32 module on the CPU, in training mode, that returns a tensor of logits."""
        module = self._make(seed, auxiliary).module
        module.train()
        return remember(module, self.card)

    def with_weights(self, state: State, card: ModelCard) -> nn.Module:
        """A module in eval mode, with the weights and the card of a file that `model_bytes` gave."""
        module = self.fresh(seed=0) if self.outside else card.network(seed=0)
        load_strictly(unwrapped(module), state, "the model file")
        module.eval()
        return remember(module, card)

    def model_bytes(self, module: nn.Module, /, **training: object) -> bytes:
        """The model file of a module that `fresh` gave. `training` is kept on its card."""
        card = replace(self.card, training=training)
        return outside_model_bytes(module, card) if self.outside else model_bytes(module, card)

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        made, images = self._make(seed=0), self._images()
        facts = {
            "weights": tensors_digest(made.module.state_dict())[:16],
            "params": sum(parameter.numel() for parameter in made.module.parameters()),
            **{name: getattr(made, name) for name in ("code", "notes", "warnings")},
        }
        if self.outside:
            with seeded(0), FlopCounterMode(display=False) as counter, torch.enable_grad():
                made.module(images)
            facts["macs"] = counter.get_total_flops() // (2 * len(images))
            made.warnings += self._training_faults(made.module, images)
        return facts

    def _images(self) -> Tensor:
        return torch.rand(2, *self.card.skeleton.image_shape, generator=torch.Generator().manual_seed(0))

    def _make(self, seed: int, auxiliary: bool = False) -> _Made:
        source, classes = self.start.source, len(self.card.classes)
        with seeded(seed):
            if isinstance(source, Factory):
                made = _Made(*source.make(seed, classes, insist=True))
            elif isinstance(source, Model):
                made = _Made(copy_of(source.module), source.code or module_digest(source.module))
            else:
                made = _Made(self.card.network(seed, auxiliary=auxiliary))
            if self.outside:
                made.module = self._conforming(made.module)
            if self.outside or self.pretrained:
                self._start_weights(made)
        return made

    def _conforming(self, module: nn.Module) -> nn.Module:
        """The module itself if it follows the convention, so that its owner gets its own class back."""
        with blaming(
            f"{self.name} cannot run on images of {self.card.skeleton.image_shape}",
            "Check --data and --image-size.",
        ):
            module = module if isinstance(module, Adapter) else unwrapped(module)
            module.to("cpu", torch.float32).zero_grad()
            # A model that was trained here already has its normalisation inside.
            inside = isinstance(self.start.source, Model) and self.start.source.card is not None
            if self.start.normalisation and not inside and not isinstance(module, Adapter):
                module = Adapter(module, self.start.normalisation)
            # Eval mode comes first and on the module itself, where it gives lazy layers their weights.
            plain = [self._is_plain(module, training=False), self._is_plain(copy_of(module), training=True)]
        if not self._takes_one(module):
            return Adapter(module, needs_two=True)
        return module if all(plain) else Adapter(module)

    @torch.no_grad()
    def _takes_one(self, module: nn.Module) -> bool:
        try:
            logits = logits_of(module(self._images()[:1]))
        except Exception:  # it has just run on two
            return False
        return logits.ndim > 1 and len(logits) == 1

    @torch.no_grad()
    def _is_plain(self, module: nn.Module, training: bool) -> bool:
        """Whether it returns a bare tensor and leaves its input alone."""
        module.train(training)
        answer = module(images := self._images())
        shape = tuple(logits_of(answer).shape)
        if shape[:1] != (len(images),) or len(shape) < 2 or shape[2:] not in ((), (1, 1)):
            raise UsageError(f"for {len(images)} images it returned {shape}, not a row of logits each")
        return isinstance(answer, Tensor) and len(shape) == 2 and torch.equal(images, self._images())

    def _start_weights(self, made: _Made) -> None:
        """Load --init, and give the module a head for the data's classes if it has another."""
        inner, wanted, init = unwrapped(made.module), self.card.classes, self.start.init
        state, known = dict(inner.state_dict()), self.start.classes
        made.module.eval()
        with torch.no_grad():
            outputs = made.module(self._images()).shape[1]
        if init is not None:
            found = init.weights_for(name for name in state if not name.startswith("auxiliary_head."))
            made.notes += [f"Training starts from the weights in {init.name}.", *found.notes]
            made.warnings += found.warnings
            kept = {name: tensor for name, tensor in state.items() if name.startswith("auxiliary_head.")}
            state = {n: t for n, t in found.state.items() if not n.startswith("auxiliary_head.")} | kept
        own = inner.state_dict()
        fits = all(name not in own or own[name].shape == tensor.shape for name, tensor in state.items())
        unnamed_head = known is None and self.start.origin == "hub" and init is None
        if not (fits and outputs == len(wanted) and known in (None, wanted)) or unnamed_head:
            if outputs < len(wanted) and not self.pretrained:
                raise UsageError(
                    f"{self.name} has {outputs} outputs, but the data has {len(wanted)} classes. "
                    "Give it one output a class."
                )
            with blaming(f"{self.name} cannot get a head for {len(wanted)} classes", "Give it one yourself."):
                head = head_names(made.module, self._images())
                rows = match_classes(wanted, known or [])
                state = with_new_head(state, [name for name in head if name in state], rows)
                resize_head(inner, head, len(wanted))
                if made.module(self._images()).shape[1] != len(wanted):
                    raise UsageError("more than its last layer depends on their number")
            shared = sum(row is not None for row in rows)
            (made.notes if self.pretrained else made.warnings).append(
                f"The model has a new head for the data's {len(wanted)} classes"
                + (f", in which {shared} keep their weights." if shared else ".")
            )
        load_strictly(inner, state, init.name if init else self.name)

    def _training_faults(self, module: nn.Module, images: Tensor) -> list[str]:
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise UsageError(f"{self.name} has no parameter to train. Call requires_grad_() on some.")
        with blaming(f"{self.name} cannot be trained"), seeded(0), torch.enable_grad():
            module.train()
            logits = module(images)
            logits.sum().backward()
        if logits.min() >= 0 and torch.allclose(logits.sum(dim=1), torch.ones(len(images)), atol=1e-4):
            return [f"{self.name} returns probabilities, which train badly as logits. Remove its softmax."]
        return []


def trainable(
    arch: Anything, dataset: Dataset, *, cells: int | None = None, channels: int | None = None
) -> Trainable:
    """`arch` made to fit `dataset`. The caller's module is never changed."""
    return Trainable.of(starting_point(arch, cells=cells, channels=channels), dataset)
