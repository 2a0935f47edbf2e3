"""Writes networks as `.pt2` and ONNX files, checked against their source, and reads them back."""

import contextlib
import io
import json
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustnas.core.errors import MeasurementError, UsageError, first_line, import_extra
from robustnas.core.files import replacing
from robustnas.networks.graph import Shape

_DETAILS = "robustnas.json"
_TOLERANCE = 1e-3


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch's exporters report their own deprecations and optional packages at length."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def write_exported(model: nn.Module, shape: Shape, path: Path, details: Mapping[str, object]) -> float:
    """Write `path` only if it gives `model`'s logits at batch 1 and 7. Returns the largest difference."""
    images = torch.rand(7, *shape, generator=torch.Generator().manual_seed(0))
    with _quietly(), replacing(path) as scratch, torch.no_grad():
        batch = torch.export.Dim("batch", min=1)
        program = torch.export.export(model, (images[:2].clone(),), dynamic_shapes=({0: batch},))
        if path.suffix.lower() == ".onnx":
            _write_onnx(program, scratch, details)
            written: Callable[[Tensor], Tensor] = read_onnx(scratch)[0]
        else:
            for node in program.graph.nodes:  # they would record this machine's paths
                node.meta.pop("stack_trace", None)
            torch.export.save(program, scratch, extra_files={_DETAILS: json.dumps(details)})
            written = read_pt2(scratch)[0]
        expected = model(images)
        difference = float(
            torch.stack([(written(images[:n]) - expected[:n]).abs().max() for n in (1, 7)]).max()
        )
        if not difference <= _TOLERANCE * max(1.0, float(expected.abs().max())):
            raise MeasurementError(
                f"The export differs from the model by {difference:.2g}, so it was not written."
            )
    return difference


def _write_onnx(program: torch.export.ExportedProgram, path: Path, details: Mapping[str, object]) -> None:
    import_extra("onnxscript", "onnx")
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
    converted = torch.onnx.export(
        program, dynamo=True, verbose=False, dynamic_shapes=({0: "batch"},), **names
    )
    assert converted is not None
    converted.model.metadata_props.update({key: json.dumps(value) for key, value in details.items()})
    for node in converted.model.graph:
        node.metadata_props.clear()
    converted.save(path, external_data=False)


def read_onnx(path: Path) -> tuple[Callable[[Tensor], Tensor], dict[str, Any]]:
    """A function without gradients, and the details stored with it."""
    runtime = import_extra("onnxruntime", "onnx")
    try:
        session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise UsageError(
            f"{path} is not a readable ONNX file ({first_line(error)}). Export it again."
        ) from None
    stored, name = session.get_modelmeta().custom_metadata_map, session.get_inputs()[0].name
    details = {key: json.loads(stored[key]) for key in ("classes", "image_shape", "cropped") if key in stored}
    return lambda images: torch.from_numpy(session.run(None, {name: images.cpu().numpy()})[0]), details


class FixedBatch(nn.Module):
    """Feeds any number of images to a program that was exported for one batch size."""

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__()
        self.model = model
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        filler = images.new_zeros(-len(images) % self.size, *images.shape[1:])
        return torch.cat([self.model(part) for part in torch.cat([images, filler]).split(self.size)])[
            : len(images)
        ]


def read_pt2(path: Path, device: torch.device | None = None) -> tuple[nn.Module, dict[str, Any]]:
    """An exported program as a module, and the details stored with it or read from its input."""
    extra = {_DETAILS: ""}
    try:
        _refuse_pickles(path)
        with _quietly():
            program = torch.export.load(path, extra_files=extra)
            if device is not None and device.type != "cpu":
                from torch.export.passes import move_to_device_pass

                program = move_to_device_pass(program, device)
            model: nn.Module = program.module()
        (name,) = program.graph_signature.user_inputs
        batch, *shape = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape
    except UsageError:
        raise
    except Exception as error:  # a damaged archive raises many types
        raise UsageError(
            f"{path} is not a readable .pt2 file ({first_line(error)}). Export it again."
        ) from None
    details = json.loads(extra.get(_DETAILS) or "{}")
    if len(shape) == 3 and all(isinstance(side, int) for side in shape):
        details["image_shape"] = shape
    return FixedBatch(model, batch) if isinstance(batch, int) else model, details


def _refuse_pickles(path: Path) -> None:
    """torch.export.load would unpickle these parts without restriction, or load compiled code."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.lower()
            unsafe = "aotinductor/" in name or name.rpartition("/")[2].startswith(
                ("custom_obj", "opaque_obj")
            )
            if name.endswith("_config.json"):
                unsafe |= any(
                    entry.get("use_pickle") for entry in json.loads(archive.read(member))["config"].values()
                )
            elif name.endswith(".pt") and member.file_size:
                try:
                    torch.load(io.BytesIO(archive.read(member)), map_location="cpu", weights_only=True)
                except Exception:
                    unsafe = True
            if unsafe:
                raise UsageError(
                    f"{path} holds pickled or compiled code in {name}. Export it with plain tensors only."
                )
