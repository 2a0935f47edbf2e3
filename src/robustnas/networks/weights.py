"""Reading and writing weights. Nothing here runs pickled code, and nothing loads in part."""

import json
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from robustnas.core.errors import UsageError, first_line, some
from robustnas.core.files import jsonable, write_atomically

State = dict[str, Tensor]
FORMAT = 1
_METADATA_KEY = "robustnas"
_CONTAINERS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module.", "_orig_mod.")


def tensor_file_bytes(tensors: Mapping[str, Tensor], kind: str, details: Mapping[str, object]) -> bytes:
    """A safetensors file, with `details` as JSON in its header."""
    header = json.dumps(jsonable({"format": FORMAT, "kind": kind, **details}))
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {_METADATA_KEY: header})


def write_tensor_file(
    path: Path, tensors: Mapping[str, Tensor], kind: str, details: Mapping[str, object]
) -> None:
    write_atomically(path, tensor_file_bytes(tensors, kind, details))


def _read_safetensors(path: Path) -> tuple[State, dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is cut short or damaged ({first_line(error)}). Copy it again.") from None


def read_tensor_file(path: Path, kind: str) -> tuple[State, dict[str, Any]]:
    """What `write_tensor_file` stored."""
    _check_exists(path)
    tensors, metadata = _read_safetensors(path)
    details = json.loads(metadata.get(_METADATA_KEY, "{}"))
    if details.get("format", FORMAT) > FORMAT:
        raise UsageError(f"{path} has format {details['format']}, from a newer release. Upgrade robustnas.")
    if details.get("kind") != kind:
        raise UsageError(
            f"{path} is not a {kind} saved by robustnas. For bare weights, give ARCH with --weights."
        )
    return tensors, details


def _check_exists(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    with path.open("rb") as file:
        start = file.read(256)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise UsageError(f"{path} is an HTML page, not weights. Download the file itself.")
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not weights. Run `git lfs pull`.")
    return start


def read_state(path: Path) -> State:
    """The state dict in a safetensors or PyTorch file, out of any checkpoint dictionary around it."""
    if _check_exists(path)[8:9] == b"{" or path.suffix == ".safetensors":
        return _read_safetensors(path)[0]
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path} is damaged, or holds pickled objects that could run code. Save model.state_dict() alone."
        ) from None
    except Exception as error:  # a cut file raises many types
        raise UsageError(
            f"{path} is cut short or is not a checkpoint ({first_line(error)}). Copy it again."
        ) from None
    while isinstance(content, Mapping) and (
        inner := [k for k in _CONTAINERS if isinstance(content.get(k), Mapping)]
    ):
        content = content[inner[0]]
    if not (
        isinstance(content, Mapping) and content and all(isinstance(v, Tensor) for v in content.values())
    ):
        raise UsageError(
            f"{path} holds no state dict. Save model.state_dict(), or put it under 'state_dict'."
        )
    return {str(name): tensor for name, tensor in content.items()}


def _unwrapped(name: str) -> str:
    while name.startswith(_WRAPPERS):
        name = name.partition(".")[2]
    return name.replace("._orig_mod.", ".")


def load_strictly(model: nn.Module, state: State, origin: Path) -> None:
    """Load every weight or none. Prefixes added by DataParallel and torch.compile are ignored."""
    own = model.state_dict()
    if own.keys() != state.keys():
        names = {_unwrapped(name): name for name in own}
        state = {names.get(_unwrapped(name), name): tensor for name, tensor in state.items()}
    # Checkpoints from before PyTorch 0.4.1 have no batch counters, which eval mode never reads.
    state = {name: tensor for name, tensor in own.items() if name.endswith("num_batches_tracked")} | state
    faults = {
        "missing": [name for name in own if name not in state],
        "unexpected": [name for name in state if name not in own],
        "of another shape": [
            f"{name} ({tuple(state[name].shape)}, not {tuple(tensor.shape)})"
            for name, tensor in own.items()
            if name in state and state[name].shape != tensor.shape
        ],
    }
    if found := [f"{fault}: {some(names, 3)}" for fault, names in faults.items() if names]:
        raise UsageError(
            f"The weights in {origin} do not fit the model; {'; '.join(found)}. "
            "Check the architecture, --cells, --channels and the data's class count."
        )
    model.load_state_dict(state)
