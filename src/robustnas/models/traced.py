"""An outside model as a list of ATen operations, so that its file opens without its code, and runs none.

`torch.export` does the tracing. Its own archives are not used, because loading one can run code.
"""

import base64
import functools
import json
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, fx, nn

from robustnas.core.errors import UsageError, first_line
from robustnas.core.failures import is_machine_error
from robustnas.core.isolation import seeded
from robustnas.models.modules import copy_of, exported_program
from robustnas.networks.graph import Shape
from robustnas.networks.logits import unwrapped

Program = dict[str, Any]
"""`inputs`: names; `steps`: [name, operation, arguments, keywords]; `outputs`: arguments."""

_MODES = ("eval", "train")
_ARITHMETIC = ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ge", "le")
_ENUMERATIONS = (torch.dtype, torch.layout, torch.memory_format)
# Private operations trust their arguments, and so do these public ones: they take indices or sizes unchecked.
_UNCHECKED = re.compile(
    r"^_|unsafe|backward|sparse|nested|unpool|embedding_bag|^(set|resize|native_|mkldnn_|slow_|thnn_)"
)
_CHECKED = re.compile(
    r"_to_copy|_unsafe_view|_(log_|safe_)?softmax|_weight_norm|_local_scalar_dense|_adaptive_avg_pool\dd"
    r"|_upsample_\w+(?<!backward)|_pad_enum|_convolution|native_dropout|native_(layer|group)_norm"
    r"|__(and|or|xor|iand|ior|ixor|lshift|rshift)__"
)
"""The exceptions, which `torch.export` records for ordinary layers."""
_GRAD_MODE = "wrap_with_set_grad_enabled"


def trace(model: nn.Module, shape: Shape) -> str:
    """The text from which `Traced` rebuilds `model`, given the state dict of `unwrapped(model)`.

    Raises a UsageError with the cause unless the rebuilt model has the same logits and gradients.
    """
    images = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    try:
        model = copy_of(model).cpu()
        inner = unwrapped(model)
        prefix = next(f"{name}.".lstrip(".") for name, part in model.named_modules() if part is inner)
        parameters = inner.named_parameters(remove_duplicate=False)
        text = json.dumps(
            {
                "shape": shape,
                "trainable": {name: parameter.requires_grad for name, parameter in parameters},
                **{mode: _traced_mode(copy_of(model), mode, shape, prefix) for mode in _MODES},
            }
        )
        found, expected = (_response(each, images) for each in (Traced(inner.state_dict(), text), model))
    except Exception as error:  # tracing runs the user's code
        if is_machine_error(error):
            raise
        raise UsageError(f"it cannot be traced ({first_line(error)})") from error
    for what, ours, theirs in zip(("logits", "gradients"), found, expected, strict=True):
        if not (ours - theirs).norm() <= 1e-2 * theirs.norm():
            raise UsageError(f"its trace gives other {what}")
    return text


def _response(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    point = images.clone().requires_grad_()
    with seeded(0), torch.enable_grad():
        model.eval()
        logits = model(point)
        loss = logits.square().sum() + 0 * point.sum()
        return logits.detach(), torch.autograd.grad(loss, point)[0]


def _traced_mode(model: nn.Module, mode: str, shape: Shape, prefix: str) -> dict[str, Any]:
    model.train(mode == "train")
    with torch.enable_grad():  # otherwise attention takes a fused path that has no gradient
        exported = exported_program(model, shape)
    constants = {
        name: tensor.detach().clone().contiguous()
        for name, tensor in exported.constants.items()
        if isinstance(tensor, Tensor)
    }
    targets = [spec.target for spec in exported.graph_signature.input_specs]
    return {
        "program": _program(exported.graph_module),
        "tensors": [
            name if name is None or name in constants else name.removeprefix(prefix) for name in targets
        ],
        "constants": base64.b64encode(safetensors.torch.save(constants)).decode(),
    }


def _program(module: fx.GraphModule) -> Program:
    def encoded(value: Any) -> Any:
        if isinstance(value, fx.Node):
            if value.op == "get_attr":
                return {"program": _program(getattr(module, str(value.target)))}
            return {"value": value.name}
        if isinstance(value, list | tuple):
            return [encoded(item) for item in value]
        if isinstance(value, torch.device):
            return {"device": None}
        if isinstance(value, _ENUMERATIONS):
            return {"torch": str(value).removeprefix("torch.")}
        return value

    steps = []
    for node in module.graph.nodes:
        name = (
            str(node.target) if str(node.target).startswith("aten.") else getattr(node.target, "__name__", "")
        )
        # Assertions would tie the program to the device and the batch size of the trace.
        if node.op == "call_function" and not name.startswith(("aten._assert", "aten.sym_constrain")):
            keywords = {key: encoded(value) for key, value in node.kwargs.items()}
            steps.append([node.name, name, encoded(node.args), keywords])
    return {
        "inputs": [node.name for node in module.graph.find_nodes(op="placeholder")],
        "steps": steps,
        "outputs": encoded(module.graph.output_node().args[0]),
    }


@functools.cache
def _operation(name: str) -> Callable[..., Any]:
    """Arithmetic, and ATen's kernels but for those that open a file, print or skip bounds checks."""
    if name in _ARITHMETIC:
        return getattr(operator, name)  # type: ignore[no-any-return]
    if name == _GRAD_MODE:
        return lambda enabled, program, *inputs: torch.set_grad_enabled(enabled)(program)(*inputs)
    namespace, packet, overload = (*name.split("."), "", "")[:3]
    found: Any = (
        getattr(getattr(torch.ops.aten, packet, None), overload, None) if namespace == "aten" else None
    )
    if isinstance(found, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(found.name()):
        texts = {argument.name for argument in found._schema.arguments if "str" in str(argument.type)}
        if not texts & {"filename", "s"} and (_CHECKED.fullmatch(packet) or not _UNCHECKED.search(packet)):
            return found
    raise UsageError(f"The operation {name!r} is not a plain tensor operation")


class _Interpreter:
    def __init__(self, program: Program) -> None:
        self._program = program
        for step in program["steps"]:
            _operation(step[1])
        last_use = {name: index for index, step in enumerate(program["steps"]) for name in _used(step[2:])}
        for name in _used(program["outputs"]):
            last_use.pop(name, None)
        self._released: list[list[str]] = [[] for _ in program["steps"]]
        for name, index in last_use.items():
            self._released[index].append(name)

    def __call__(self, inputs: Sequence[Any], device: torch.device) -> list[Any]:
        values = dict(zip(self._program["inputs"], inputs, strict=True))

        def decoded(item: Any) -> Any:
            match item:
                case list():
                    return [decoded(each) for each in item]
                case {"value": name}:
                    return values[name]
                case {"program": inner}:
                    return lambda *given: _Interpreter(inner)(given, device)
                case {"device": _}:
                    return device
                case {"torch": name} if isinstance(vars(torch).get(name), _ENUMERATIONS):
                    return vars(torch)[name]
            return item

        for (name, kind, arguments, keywords), released in zip(
            self._program["steps"], self._released, strict=True
        ):
            named = {key: decoded(value) for key, value in keywords.items()}
            values[name] = _operation(kind)(*decoded(arguments), **named)
            for done in released:
                del values[done]
        return list(decoded(self._program["outputs"]))


def _used(item: Any) -> list[str]:
    if isinstance(item, dict) and isinstance(item.get("value"), str):
        return [item["value"]]
    if isinstance(item, dict) and "program" not in item:
        return _used(list(item.values()))
    return [name for each in item for name in _used(each)] if isinstance(item, list) else []


class Traced(nn.Module):
    """Runs a trace, in eval mode or in training mode. Its state dict has the names of the original's."""

    def __init__(self, state: Mapping[str, Tensor], text: str) -> None:
        super().__init__()
        stored = json.loads(text)
        self._shape = tuple(stored["shape"])
        for name, tensor in state.items():
            owner, leaf = self._owner(name)
            if name in stored["trainable"]:
                owner.register_parameter(leaf, nn.Parameter(tensor.clone(), stored["trainable"][name]))
            else:
                owner.register_buffer(leaf, tensor.clone())
        self._modes = {}
        for mode in _MODES:
            constants = safetensors.torch.load(base64.b64decode(stored[mode]["constants"]))
            renamed = {name: f"_{mode}_constant{index}" for index, name in enumerate(sorted(constants))}
            for name, tensor in constants.items():
                self.register_buffer(renamed[name], tensor.clone(), persistent=False)
            names = [renamed.get(name, name) for name in stored[mode]["tensors"]]
            self._modes[mode] = _Interpreter(stored[mode]["program"]), names
        self.eval()

    def _owner(self, name: str) -> tuple[nn.Module, str]:
        *parents, leaf = name.split(".")
        owner: Any = self
        for part in parents:
            if part not in owner._modules:
                owner._modules[part] = nn.Module()
            owner = owner._modules[part]
        return owner, leaf

    def forward(self, images: Tensor) -> Tensor:
        if tuple(images.shape[1:]) != self._shape:
            raise UsageError(
                f"This model was saved for images of {self._shape}, not {tuple(images.shape[1:])}. For "
                "another size, give the model that it was trained from, with this one as its weights"
            )
        interpreter, names = self._modes["train" if self.training else "eval"]
        inputs = [images if name is None else getattr(*self._owner(name)) for name in names]
        logits: Tensor = interpreter(inputs, images.device)[0]
        return logits.reshape(images.shape[0], -1)  # squeeze() would drop a batch of one
