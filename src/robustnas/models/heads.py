"""Giving a classifier a last layer for other classes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robustnas.core.errors import UsageError
from robustnas.networks.logits import logits_of, unwrapped
from robustnas.networks.weights import State

_NEW_ROW_STD = 0.01
"""Small, so that the first gradients do not wreck the features beneath."""


class _Calls(TorchFunctionMode):
    """Records which parameters each torch function is given."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: list[list[nn.Parameter]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        given = [value for value in (*args, *(kwargs or {}).values()) if isinstance(value, nn.Parameter)]
        result = func(*args, **(kwargs or {}))
        if given and isinstance(result, Tensor):
            self.parameters.append(given)
        return result


def head_names(model: nn.Module, images: Tensor) -> list[str]:
    """The parameters with a row a class: those of the last linear layer or convolution that runs."""
    with torch.no_grad(), _Calls() as calls:
        outputs = logits_of(model(images.clone())).shape[1]
    names = {parameter: name for name, parameter in unwrapped(model).named_parameters()}
    layers = [given for given in calls.parameters if given[0].ndim > 1]
    if not layers or any(len(parameter) != outputs for parameter in layers[-1]):
        raise UsageError("its last layer is not a linear layer or a convolution with a row a class")
    return [names[parameter] for parameter in layers[-1]]


def with_new_head(state: State, head: Sequence[str], rows: Sequence[int | None]) -> State:
    """`state` with a head of `len(rows)` classes. Each takes the old row that it names, or starts afresh."""
    changed = dict(state)
    for name in head:
        old = state[name]
        new = torch.randn(len(rows), *old.shape[1:]) * (_NEW_ROW_STD if old.ndim > 1 else 0)
        for index, row in enumerate(rows):
            if row is not None:
                new[index] = old[row]
        changed[name] = new
    return changed


def resize_head(model: nn.Module, head: Sequence[str], classes: int) -> None:
    """Replace the head's parameters with fresh ones for `classes`."""
    fresh = with_new_head({name: model.get_parameter(name) for name in head}, head, [None] * classes)
    for name, tensor in fresh.items():
        path, _, leaf = name.rpartition(".")
        layer = model.get_submodule(path)
        setattr(layer, leaf, nn.Parameter(tensor))
        for width in ("out_features", "out_channels"):
            if hasattr(layer, width):
                setattr(layer, width, classes)
