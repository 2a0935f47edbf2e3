"""What an attack is, what it is aimed at, and what it returns."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from robustnas.core.devices import in_chunks
from robustnas.core.registry import Registry
from robustnas.core.settings import Settings
from robustnas.networks.frozen import Classifier

Keep = Literal["first", "worst", "last"]
"""Which iterate of an image is returned.

`first`: the first that is misclassified, after which the image leaves the batch. For evaluation.
`worst`: the last that is misclassified, after every step has run. For examples and transfer.
`last`: the last, without looking at predictions. For training.
"""


class Attacked(NamedTuple):
    images: Tensor
    survived: Tensor
    """For each image, whether it was classified correctly at every iterate."""


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(dim=1) == labels) & logits.isfinite().all(dim=1)


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """N values, shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def input_gradient(loss: Tensor, point: Tensor) -> Tensor:
    """Zero where the model gives no usable gradient; `inspection` finds that out."""
    if not loss.requires_grad:
        return torch.zeros_like(point)
    return torch.autograd.grad(loss, point, materialize_grads=True)[0].nan_to_num(0.0)


@dataclass
class Target:
    """A frozen model and one batch on its device."""

    model: Classifier
    images: Tensor
    labels: Tensor
    keep: Keep = "first"
    _gradient: Tensor | None = None
    batch_size: int | None = None
    """How many images fit the device at once. Only an attack that pools survivors may be given more."""

    def clean_gradient(self) -> Tensor:
        """The cross-entropy's gradient at the images, shared by every attack that starts there."""
        if self._gradient is None:
            images = self.images.detach().requires_grad_()
            self._gradient = input_gradient(
                F.cross_entropy(self.model(images), self.labels, reduction="sum"), images
            )
        return self._gradient

    def at(self, images: Tensor, rows: Tensor | slice = slice(None)) -> "Target":
        """The same model and labels, around `images[rows]`."""
        return replace(self, images=images[rows], labels=self.labels[rows], _gradient=None)

    @torch.no_grad()
    def judged(self, images: Tensor) -> Attacked:
        """These images, and which of them the model classifies correctly."""
        images = images.detach().clamp(0, 1)
        return Attacked(images, is_correct(self.model(images), self.labels))

    def untouched(self) -> Attacked:
        return Attacked(
            self.images, torch.ones(len(self.images), dtype=torch.bool, device=self.images.device)
        )


def on_survivors(so_far: Attacked, attack: Callable[[Tensor], Attacked]) -> Attacked:
    """`so_far`, with its unbroken rows replaced by what `attack(rows)` makes of them."""
    rows = so_far.survived.nonzero()[:, 0]
    if not len(rows):
        return so_far
    images, survived = attack(rows)
    return Attacked(so_far.images.index_copy(0, rows, images), so_far.survived.index_copy(0, rows, survived))


def in_batches(target: Target, attack: Callable[[slice], Attacked]) -> Attacked:
    """What `attack(rows)` makes of the target's images, as many at a time as fit the device."""
    count = len(target.images)
    return Attacked(*map(torch.cat, zip(*in_chunks(attack, count, target.batch_size or count), strict=True)))


def eps_text(eps: float) -> str:
    """A radius as people type it: 8/255 where that is exact."""
    steps = eps * 255
    return f"{steps:g}/255" if abs(steps * 4 - round(steps * 4)) < 1e-9 else repr(eps)


class Attack(Settings, abc.ABC):
    """An attack's settings, and how it runs. Register a subclass to use it by name.

    The global generators are seeded for it, and restored afterwards.

    Example:
        >>> class Darken(Attack):
        ...     eps: float = 0.1
        ...     def run(self, target: Target) -> Attacked:
        ...         return target.judged(target.images - self.eps)
    """

    needs_colour: ClassVar[bool] = False
    needs_gradient: ClassVar[bool] = True
    is_adversarial: ClassVar[bool] = True
    """If not, it gets every image, and one that is wrong when clean may count as right under it."""
    pools_survivors: ClassVar[bool] = False
    """If so, it gets several batches at once, and passes the model `target.batch_size` images at most."""

    @abc.abstractmethod
    def run(self, target: Target) -> Attacked:
        """Attack `target.images`. Return the new images, and which of them are still classified correctly."""

    def why_not_applicable(self, image_shape: tuple[int, ...]) -> str | None:
        """None if it can run on images of this C×H×W shape."""
        if image_shape[0] == 3 or not self.needs_colour:
            return None
        return f"the images have {image_shape[0]} channel{'' if image_shape[0] == 1 else 's'}"

    def check_installed(self) -> None:
        """Raise a UsageError if a library that it needs is missing."""

    def suffices_without_gradients(self, image_shape: tuple[int, ...]) -> bool:
        """Whether its figure is sound on a model whose gradients are of no use."""
        return not self.needs_gradient

    def is_linf(self) -> bool:
        """Whether its `eps` is an l∞ radius, which a command's --eps then sets."""
        return False

    def budget_text(self) -> str:
        """How far it may change an image, for tables: `l∞ 8/255`. Empty if it has no radius."""
        eps = getattr(self, "eps", None)
        if not isinstance(eps, int | float):
            return ""
        return f"l∞ {eps_text(eps)}" if self.is_linf() else f"ε {eps:g}"

    def threat_text(self) -> str:
        """What a robust accuracy under it holds against. Attacks of one threat give the same text."""
        return self.budget_text()


ATTACKS: Registry[Attack] = Registry("attack", "robustnas.attacks")


@ATTACKS.register("clean")
class Clean(Attack):
    """The images as they are."""

    needs_gradient: ClassVar[bool] = False
    is_adversarial: ClassVar[bool] = False

    def run(self, target: Target) -> Attacked:
        return target.untouched()
