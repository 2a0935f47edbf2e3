"""ONNX files: writing, running, timing and quantising them."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustnas.core.errors import UsageError, import_extra
from robustnas.core.files import jsonable
from robustnas.models.modules import as_usage_error, quietly
from robustnas.models.preprocessing import onnx_details
from robustnas.models.pt2 import FixedBatch
from robustnas.networks.logits import logits_of

OPSET = 18
"""The oldest that PyTorch's exporter writes directly. onnxruntime has run it since 1.14."""
_LARGEST_SINGLE_FILE = 3 * 2**29
"""Protocol buffers end at 2 GiB. Above this, the weights go in a second file, NAME.onnx.data."""
_FLOAT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}


def write_onnx(program: torch.export.ExportedProgram, path: Path, details: Mapping[str, object]) -> None:
    import_extra("onnxscript", "onnx")
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
    with quietly(), as_usage_error("The model cannot be written as ONNX", "Try a .pt2 file."):
        converted = torch.onnx.export(
            program, dynamo=True, opset_version=OPSET, verbose=False, dynamic_shapes=({0: "batch"},), **names
        )
    assert converted is not None
    graph = converted.model.graph
    converted.model.metadata_props.update(
        {key: json.dumps(jsonable(value)) for key, value in details.items()}
    )
    for part in (
        graph,
        *graph,
        *graph.inputs,
        *graph.initializers.values(),
    ):  # they name this machine's paths
        part.metadata_props.clear()
    size = sum(tensor.nbytes for tensor in program.state_dict.values())
    converted.save(path, external_data=size > _LARGEST_SINGLE_FILE)


class OnnxModule(nn.Module):
    """An ONNX file run by onnxruntime on the CPU. It has no gradients."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        runtime = import_extra("onnxruntime", "onnx")
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Check the path.")
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
        with as_usage_error(f"{path} is not a readable ONNX file", "Export it again."):
            self.session = runtime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _FLOAT_TYPES or len(inputs[0].shape) not in (0, 4):
            found = ", ".join(f"{each.type} shaped {each.shape}" for each in inputs)
            raise UsageError(f"{path} must take one batch of float images, N×C×H×W, but takes {found}.")
        self.input = inputs[0]

    def forward(self, images: Tensor) -> Any:
        given = images.detach().to("cpu", _FLOAT_TYPES[self.input.type]).contiguous().numpy()
        outputs = zip(
            self.session.get_outputs(), self.session.run(None, {self.input.name: given}), strict=True
        )
        return logits_of({each.name: torch.from_numpy(value) for each, value in outputs}).to(images)


def read_onnx(path: Path) -> tuple[nn.Module, dict[str, Any]]:
    """The file as a module, and the details stored with it or read from its input."""
    module = OnnxModule(path)
    details, metadata = {}, module.session.get_modelmeta().custom_metadata_map
    if "cropped" in metadata:  # every file that `export` wrote has this key
        for key, text in metadata.items():
            with contextlib.suppress(ValueError):  # another tool's entry
                details[key] = json.loads(text)
    else:
        details = onnx_details(metadata)
    batch, *shape = module.input.shape or [None]
    if shape and all(isinstance(side, int) for side in shape):
        if shape[0] > 4 >= shape[2]:
            raise UsageError(f"{path} takes images as N×H×W×C. Export it for N×C×H×W.")
        details["image_shape"] = shape
    with path.open("rb") as file:
        details["code"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return FixedBatch(module, batch) if isinstance(batch, int) else module, details


def write_int8(source: Path, path: Path, batches: Iterable[Tensor]) -> None:
    """Static quantisation: int8 weights scaled per filter, and uint8 activations scaled on `batches`."""
    tools, onnx = import_extra("onnxruntime.quantization", "onnx"), import_extra("onnx", "onnx")
    feeds = ({"images": images.numpy()} for images in batches)

    class Calibration(tools.CalibrationDataReader):  # type: ignore[name-defined,misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(feeds, None)

    with tempfile.TemporaryDirectory() as scratch, quietly(), as_usage_error("The model cannot be quantised"):
        quantised = Path(scratch) / "int8.onnx"
        tools.quantize_static(
            source,
            quantised,
            Calibration(),
            quant_format=tools.QuantFormat.QDQ,
            per_channel=True,
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
            # x86 CPUs without VNNI add pairs of products in 16 bits, which full-range weights overflow.
            reduce_range=True,
        )
        model = onnx.load(quantised)
    del model.graph.value_info[:]
    path.write_bytes(model.SerializeToString())
