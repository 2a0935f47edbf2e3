"""Pretrained image classifiers from the Hugging Face Hub or a local folder, through transformers."""

import contextlib
import importlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from robustnas.core.errors import UsageError, format_list, import_extra
from robustnas.core.isolation import seeded
from robustnas.core.notices import warn
from robustnas.core.progress import log
from robustnas.core.seeds import digest
from robustnas.models.architectures import is_path
from robustnas.models.model import Model
from robustnas.models.modules import as_usage_error
from robustnas.networks.logits import Adapter, Normalisation
from robustnas.runs.folder import MANIFEST

_PREFIX = "hf:"
_USUAL_SIDE = 224


def repository_of(name: object) -> str | None:
    """The repository or folder that `hf:NAME`, or the path of a saved transformers model, names."""
    if not isinstance(name, str | Path):
        return None
    if str(name).startswith(_PREFIX):
        return (
            str(Path(given).expanduser()) if (given := str(name)[len(_PREFIX) :]).startswith("~") else given
        )
    saved = is_path(Path(name) / "config.json") and not is_path(Path(name) / MANIFEST)
    return str(name) if saved else None


def read_pretrained(repository: str, given: Normalisation | None, *, headless: bool = False) -> Model:
    """The classifier, with its own normalisation, size and class names. No code of the repository runs.

    `given` is for a model without a preprocessor's file. `headless` accepts a backbone without a classifier.
    """
    transformers = import_extra("transformers", "hf")
    remedy = "Give an image classifier that transformers itself defines: a repository's code is never run."
    with (
        _silenced(transformers),
        seeded(0),
        as_usage_error(f"{_PREFIX}{repository} cannot be loaded", remedy),
    ):
        module, loading = transformers.AutoModelForImageClassification.from_pretrained(
            repository, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
        processor = _processor(transformers, repository)
    config = module.config
    missing = [name for name in loading["missing_keys"] if not name.endswith("num_batches_tracked")]
    backbone = [name for name in missing if name.startswith(f"{module.base_model_prefix}.")]
    if backbone or (missing and not headless):
        raise UsageError(
            f"{_PREFIX}{repository} has no weights for {format_list(sorted(missing), 3)}. "
            "A backbone without a classifier can be trained, but not used as it is."
        )
    if processor is None and given is None:
        warn(
            f"{repository} has no preprocessor_config.json, so its images are not normalised. "
            "If it expects that, give --mean and --std."
        )
    if processor is not None and given is not None:
        raise UsageError(f"{_PREFIX}{repository} has its own normalisation. Leave out --mean and --std.")
    size, cropped = _size(processor or {}, config)
    normalisation = given or _normalisation(processor or {"do_rescale": True})
    channels = getattr(getattr(config, "vision_config", config), "num_channels", 3)
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    unnamed = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    adapted = Adapter(module.to(torch.float32).eval(), normalisation, size if _is_fixed(module) else None)
    layers = {
        key: value for key, value in config.to_dict().items() if not key.startswith(("_", "transformers"))
    }
    code = digest(str(layers))[:16]
    return Model(adapted, (channels, *size), None if unnamed else names, cropped, code=code)


@contextlib.contextmanager
def _silenced(transformers: Any) -> Iterator[None]:
    """Its report of missing weights would contradict ours. Download bars are shown only beside our own."""
    settings = transformers.logging
    verbosity, has_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    if not log.isEnabledFor(logging.INFO):
        settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if has_bars:
            settings.enable_progress_bar()


def _processor(transformers: Any, repository: str) -> dict[str, Any] | None:
    """The preprocessor's settings, with the defaults of its class. None if the model comes without one."""
    files = ("preprocessor_config.json", "processor_config.json")
    cached = transformers.utils.cached_file
    if not any(cached(repository, file, _raise_exceptions_for_missing_entries=False) for file in files):
        return None
    # From its own module, because some versions hide the public name when torchvision is missing.
    auto = importlib.import_module("transformers.models.auto.image_processing_auto").AutoImageProcessor
    return dict(auto.from_pretrained(repository, trust_remote_code=False).to_dict())


def _size(processor: dict[str, Any], config: Any) -> tuple[tuple[int, int], bool]:
    """The height and width that the model sees, and whether images are cropped to the centre for it."""
    crops = bool(processor.get("do_center_crop") and processor.get("crop_size"))
    size = processor.get("crop_size" if crops else "size") or getattr(config, "image_size", _USUAL_SIDE)
    if isinstance(size, dict):
        side = size.get("shortest_edge")
        # ConvNeXt's preprocessor, which ResNet shares, crops only below 384 pixels.
        crops |= bool(side and side < 384 and processor.get("crop_pct"))
        size = (size.get("height") or side or _USUAL_SIDE, size.get("width") or side or _USUAL_SIDE)
    height, width = (size, size) if isinstance(size, int) else size
    return (height, width), crops


def _normalisation(processor: dict[str, Any]) -> Normalisation:
    """The preprocessor's rescaling of bytes and its normalisation, as one step from [0, 1]."""
    gain = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    offset = 1 if processor.get("rescale_offset") else 0
    mean, std = torch.zeros(1), torch.ones(1)
    if processor.get("do_normalize"):
        mean, std = (torch.tensor(processor[key]).float().flatten() for key in ("image_mean", "image_std"))
    if processor.get("do_normalize") and processor.get("include_top"):  # EfficientNet divides twice
        std = std.square()
    return ((mean + offset) / gain).tolist(), (std / gain).tolist()


def _is_fixed(module: torch.nn.Module) -> bool:
    """Whether its weights suit one image size only, as position embeddings and attention windows do."""
    return any("position" in name or "attention" in name for name, _ in module.named_parameters())
