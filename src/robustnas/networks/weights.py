"""Our own tensor files: safetensors, with details and a checksum in the header. Nothing loads in part."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from robustnas.core import migrate
from robustnas.core.errors import UsageError, first_line, format_list
from robustnas.core.files import jsonable, write_atomically

State = dict[str, Tensor]
METADATA_KEY = "robustnas"


class DamagedFileError(UsageError):
    """A tensor file no longer holds what was written to it."""


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    """The SHA-256 of the names, types, shapes and values, wherever and however they are laid out."""
    content = hashlib.sha256()
    for name in sorted(tensors):
        tensor = tensors[name].detach().cpu()
        content.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        flat = tensor.clone(memory_format=torch.contiguous_format).view(-1)
        content.update(flat.view(torch.uint8).numpy().data)
    return content.hexdigest()


def _checksum(tensors: Mapping[str, Tensor], header: Mapping[str, object]) -> str:
    return hashlib.sha256((json.dumps(header, sort_keys=True) + tensors_digest(tensors)).encode()).hexdigest()


def tensor_file_bytes(tensors: Mapping[str, Tensor], kind: str, details: Mapping[str, object]) -> bytes:
    """A safetensors file, with `details` as JSON in its header."""
    header = jsonable({"format": migrate.FORMAT, "kind": kind, **details})
    # Copies, because safetensors refuses tied weights.
    plain = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header["checksum"] = _checksum(plain, header)
    return safetensors.torch.save(plain, {METADATA_KEY: json.dumps(header)})


def write_tensor_file(
    path: Path, tensors: Mapping[str, Tensor], kind: str, details: Mapping[str, object]
) -> None:
    write_atomically(path, tensor_file_bytes(tensors, kind, details))


def file_start(path: Path) -> bytes:
    """The first bytes of a weights file. What is often downloaded in place of one is refused."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    with path.open("rb") as file:
        start = file.read(256)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise UsageError(f"{path} is an HTML page, not weights. Download the file itself.")
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not weights. Run `git lfs pull`.")
    return start


def read_safetensors(path: Path) -> tuple[State, dict[str, Any]]:
    """Anyone's safetensors file. One of ours comes with its details, and is checked against its checksum."""
    file_start(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            details = dict(json.loads((file.metadata() or {}).get(METADATA_KEY, "{}")))
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is cut short or damaged ({first_line(error)}). Restore it from a copy."
        ) from None
    migrate.check_format(details, path)
    if "checksum" in details:
        if details.pop("checksum") != _checksum(tensors, details):
            raise DamagedFileError(f"{path} is damaged: its checksum does not match. Restore it from a copy.")
    elif details and migrate.is_wiped(details, tensors):
        raise DamagedFileError(
            f"{path} is damaged: its checksum or whole layers are gone. Restore it from a copy."
        )
    return tensors, migrate.header(details, path)


def read_tensor_file(path: Path, kind: str) -> tuple[State, dict[str, Any]]:
    """What `write_tensor_file` stored."""
    tensors, details = read_safetensors(path)
    if found := details.get("kind"):
        if found != kind:
            raise UsageError(f"{path} is a {found} of robustnas, not a {kind}. Give or restore the {kind}.")
        return tensors, details
    raise UsageError(
        f"{path} is not a {kind} saved by robustnas. For bare weights, give ARCH with --weights."
    )


def load_strictly(model: nn.Module, state: State, origin: str | Path) -> None:
    """Load every weight or none."""
    own = model.state_dict()
    # Checkpoints from before PyTorch 0.4.1 have no batch counters, which eval mode never reads.
    state = {name: tensor for name, tensor in own.items() if name.endswith("num_batches_tracked")} | state
    faults = {
        "missing": [name for name in own if name not in state],
        "unexpected": [name for name in state if name not in own],
        "of another shape": [
            f"{name} ({tuple(state[name].shape)}, not {tuple(tensor.shape)})"
            for name, tensor in own.items()
            if name in state and not nn.parameter.is_lazy(tensor) and state[name].shape != tensor.shape
        ],
    }
    if found := [f"{fault}: {format_list(names, 3)}" for fault, names in faults.items() if names]:
        raise UsageError(
            f"The weights in {origin} do not fit the model; {'; '.join(found)}. "
            "Check the architecture, --cells, --channels and the data's class count."
        )
    model.load_state_dict(state)
