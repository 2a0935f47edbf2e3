"""Gets attacks past the two ends of someone's model: what squashes its logits, and what blocks its gradient.

Both watch the model's operations as they run, so they need no knowledge of its modules. Neither changes
a prediction. TorchScript and ONNX hide their operations.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from robustnas.networks.logits import logits_of

Function = Callable[[Tensor], object]

_STEP_FUNCTIONS = ("round", "floor", "ceil", "trunc", "sign")
_LEAST_LIKENESS = 0.6
"""The share of a tensor's variance that the image must explain, for it to count as the image."""
_LINEAR = 0.999


def _floats(values: Sequence[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _floats(value)
        elif isinstance(value, Tensor) and value.is_floating_point():
            yield value


def _call(model: Function, images: Tensor, mode: TorchFunctionMode) -> Tensor:
    # A compiled model would be compiled again for the mode. None exists unless the compiler is loaded.
    is_loaded = "torch._dynamo" in sys.modules
    with torch.compiler.set_stance("force_eager") if is_loaded else contextlib.nullcontext(), mode:
        output = model(images)
    return logits_of(output)


class _Head(TorchFunctionMode):
    """Records the last run of operations that see nothing larger than the logits."""

    def __init__(self, count: int, classes: int) -> None:
        super().__init__()
        self.shape = count, classes
        self.stages: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, size = func(*args, **kwargs or {}), self.shape[0] * self.shape[1]
        if isinstance(output, Tensor) and output.is_floating_point() and output.numel() == size:
            if any(each.numel() > size for each in _floats(args)):
                self.stages.clear()
            if output.shape[:2] == self.shape:
                self.stages.append(output.reshape(self.shape).clone())  # the next one may work in place
        return output


@dataclass(frozen=True)
class _BeforeHead:
    """The tensor that `model` computes `depth` operations before its output."""

    model: Function
    classes: int
    depth: int

    def __call__(self, images: Tensor) -> Tensor:
        head = _Head(len(images), self.classes)
        output = _call(self.model, images, head)
        if len(head.stages) < self.depth:
            return output
        scores, output = head.stages[-self.depth], output.detach().reshape(head.shape)
        # A saturated head ties classes, and may then predict another. That one is lifted to the top.
        predicted, (top, first) = output.argmax(dim=1, keepdim=True), scores.detach().max(dim=1, keepdim=True)
        lift = (top - scores.detach().gather(1, predicted) + 0.02 * top.abs() + 1e-6) * (first != predicted)
        return scores.scatter_add(1, predicted, lift).masked_fill(output.isnan(), torch.nan)


@dataclass(frozen=True)
class _Logarithm:
    model: Function

    def __call__(self, images: Tensor) -> Tensor:
        return (logits_of(self.model(images)).float() + torch.finfo(torch.float32).tiny).log()


@torch.no_grad()
def without_head(model: Function, images: Tensor, outputs: Tensor) -> Function | None:
    """`model` up to a sigmoid, softmax, normalisation or any other head that keeps the order of the classes.

    `outputs` are those of `images`. None if it has no such head, or only one that scales and shifts.
    """
    head = _Head(*outputs.shape)
    with contextlib.suppress(Exception):  # whatever the model needs, it has just run without being watched
        final = _call(model, images, head).reshape(head.shape).float()
        for index, scores in enumerate(each.float() for each in head.stages):
            ranked = final.gather(1, scores.argsort(dim=1))
            varies = (scores.amax(dim=1) > scores.amin(dim=1)).all()
            if varies and (ranked.diff(dim=1) >= -1e-6 * ranked[:, 1:].abs()).all():
                if _is_linear(scores, final):
                    break
                return _BeforeHead(model, head.shape[1], len(head.stages) - index)
    are_probabilities = outputs.min() >= 0 and (outputs.sum(dim=1) - 1).abs().max() < 5e-3
    return _Logarithm(model) if are_probabilities else None


def _is_linear(first: Tensor, second: Tensor) -> bool:
    first, second = ((each - each.mean(dim=1, keepdim=True)).flatten() for each in (first, second))
    return bool(
        torch.cosine_similarity(first / first.abs().max(), second / second.abs().max(), dim=0) > _LINEAR
    )


class _Identity(TorchFunctionMode):
    """Differentiates step functions, and all that merely retouches `images`, as the identity."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.images, self.values = images, self._centred(images.detach(), images)
        covariance = self.values.T @ self.values
        ridge = 1e-4 * covariance.trace() * torch.eye(len(covariance), device=images.device)
        self.regression = torch.linalg.pinv(covariance + ridge) @ self.values.T

    @staticmethod
    def _centred(tensor: Tensor, like: Tensor) -> Tensor:
        """Pixels×channels."""
        values = tensor.reshape(like.shape).movedim(1, -1).flatten(0, -2).float()
        return values - values.mean(dim=0)

    def _mixing(self, tensor: object) -> Tensor | None:
        """If `tensor` is still the image, the matrix that gives its channels from the image's."""
        if not isinstance(tensor, Tensor) or tensor.numel() != self.images.numel():
            return None
        values = self._centred(tensor.detach().to(self.images.device), self.images)
        mixing = self.regression @ values
        return (
            mixing
            if (self.values @ mixing).square().sum() > _LEAST_LIKENESS * values.square().sum()
            else None
        )

    def _linked(self, value: object) -> object:
        if (
            not (isinstance(value, Tensor) and value.is_floating_point())
            or (mixing := self._mixing(value)) is None
        ):
            return value
        zeros = torch.einsum("nchw,cd->ndhw", (self.images - self.images.detach()).float(), mixing)
        return value.detach() + zeros.reshape(value.shape).to(value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").partition(".")[0], kwargs or {}
        if name in ("__get__", "__set__") or name.startswith("_set_"):
            return func(*args, **kwargs)
        with torch.enable_grad():
            output = func(*args, **kwargs)
            if not (isinstance(output, Tensor) and output.is_floating_point()):
                return output
            if self._mixing(output) is not None:
                return output.detach() if output.requires_grad else output
            linked = [self._linked(value) for value in args]
            if any(new is not old for new, old in zip(linked, args, strict=True)):
                output = func(*linked, **kwargs)
            if name in _STEP_FUNCTIONS and output.requires_grad:
                return output.detach() + (linked[0] - linked[0].detach())  # type: ignore[attr-defined]
            return output


@dataclass(frozen=True)
class StraightThrough:
    """`model` with BPDA's gradient (Athalye et al., 2018), for rounding, compression, NumPy and the like."""

    model: Function

    def __call__(self, images: Tensor) -> object:
        if not images.requires_grad:
            return self.model(images)
        return _call(self.model, images.detach().clone(), _Identity(images))
