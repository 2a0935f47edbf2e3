"""A plain function as a proxy."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

from pydantic import model_validator

from robustnas.core.errors import as_number
from robustnas.proxies.base import PROXIES, BatchProxy, Subject

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_OFFERED = ("model", "images", "labels")


@PROXIES.wraps_functions
class FunctionProxy(BatchProxy):
    """Calls `function(model, images, labels)`, or with only as many of those as it requires.

    It gets its own copy of the model, in train mode and with gradients on, and `batch` images. A function
    whose one parameter is named `subject` gets the `Subject`, as `Proxy.measure` does.
    """

    function: Callable[..., Any]

    @model_validator(mode="after")
    def _takes_a_model(self) -> Self:
        if not 1 <= len(self._parameters()) <= 3:
            raise ValueError("the function must take (model), (model, images) or (model, images, labels)")
        return self

    def _parameters(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            return list(_OFFERED)
        positional = [each for each in parameters if each.kind in _POSITIONAL]
        return [each.name for each in positional if each.default is each.empty or each.name in _OFFERED]

    def measure(self, subject: Subject) -> float:
        parameters = self._parameters()
        if parameters == ["subject"]:
            value = self.function(subject)
        else:
            model = copy.deepcopy(subject.model).requires_grad_(True)
            for module in model.modules():
                module.training = True
            images, labels = subject.batch(self.batch)
            value = self.function(*(model, images.clone(), labels.clone())[: len(parameters)])
        return as_number(value, "What a proxy function returns")
