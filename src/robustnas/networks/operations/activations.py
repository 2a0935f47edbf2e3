"""Non-linearities that act on each value alone."""

from typing import ClassVar

from torch import nn

from robustnas.networks.graph import Shape
from robustnas.networks.operations.base import Operation, Weightless


class Activation(Operation):
    """An operation that the proxies count as a non-linearity.

    Example:
        class Mish(robustnas.Activation):
            def module(self, shape):
                return torch.nn.Mish()

        x = graph.apply(Mish(), x)
    """


class _Stock(Weightless):
    """One of PyTorch's modules, which a network keeps once, under the name of its kind."""

    reusable = True
    module_class: ClassVar[type[nn.Module]]

    def module(self, *shapes: Shape) -> nn.Module:
        return self.module_class()

    def module_name(self, *shapes: Shape) -> str:
        return self.kind

    def matches(self, module: nn.Module, *shapes: Shape) -> bool:
        return type(module) is self.module_class and getattr(module, "approximate", "none") == "none"


class ReLU(_Stock, Activation):
    module_class = nn.ReLU


class SiLU(_Stock, Activation):
    module_class = nn.SiLU


class GELU(_Stock, Activation):
    module_class = nn.GELU


class Sigmoid(_Stock):
    """It serves as a gate, so the proxies do not count it as an activation."""

    module_class = nn.Sigmoid


ACTIVATIONS: dict[str, Activation] = {"relu": ReLU(), "silu": SiLU(), "gelu": GELU()}
