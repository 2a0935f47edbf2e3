"""What a model remembers of its data, and what a run folder does."""

import base64
import json
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from robustnas.data.contents import HASH_BYTES, Hashes
from robustnas.data.dataset import Dataset
from robustnas.data.scales import Scale


def _packed(hashes: Hashes) -> str:
    rows = np.unique(hashes).astype("<u8").view(np.uint8).reshape(-1, 8)
    return base64.b64encode(rows[:, :HASH_BYTES].tobytes()).decode()


def _unpacked(text: str) -> Hashes:
    rows = np.frombuffer(base64.b64decode(text), dtype=np.uint8).reshape(-1, HASH_BYTES)
    return np.pad(rows, ((0, 0), (0, 8 - HASH_BYTES))).view("<u8")[:, 0]


def manifest_in(folder: str | Path | None) -> dict[str, Any]:
    """A run folder's `run.json`, or nothing. If it is damaged, opening the folder says so."""
    try:
        manifest = json.loads(Path(folder, "run.json").read_bytes()) if folder is not None else {}
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) and isinstance(manifest.get("settings"), dict) else {}


@dataclass(frozen=True)
class DataRecord:
    """Plain JSON values: `DataRecord(**stored)` restores it."""

    location: str | None = None
    """A data set's name, or an absolute path with its settings. None for data given in memory."""
    name: str | None = None
    """The data as it was typed, which finds it again when it has moved along with the model."""
    legacy: bool = False
    """Whether the data was read and split as release 0.1 did."""
    split_seed: int = 0
    scale: Scale | None = None
    trained: str = field(default="", repr=False)
    """The sorted hashes of the training pictures, in Base64. Release 0.1 kept none."""
    validated: str = field(default="", repr=False)
    train_fingerprint: str | None = None
    """For a model of release 0.1, what its run folder knows of the training pictures."""

    def __post_init__(self) -> None:
        if self.scale is not None:  # JSON gives a list
            object.__setattr__(self, "scale", (float(self.scale[0]), float(self.scale[1])))

    @classmethod
    def of(cls, dataset: Dataset) -> "DataRecord":
        origin = dataset.origin
        return cls(
            origin.data,
            dataset.name if origin.data else None,
            dataset.train.legacy,
            origin.split_seed,
            dataset.scale,
            _packed(dataset.train.hashes()),
            _packed(dataset.validation.hashes()),
        )

    @classmethod
    def of_old_model(cls, model_file: str | Path) -> "DataRecord":
        """For a model of release 0.1, which carries no record: what the folder that it lies in tells."""
        path = Path(model_file)
        manifest = manifest_in(path if path.is_dir() else path.parent)
        identity = manifest.get("settings", {}).get("data")
        name = None
        words = shlex.split(manifest.get("command") or "")
        for word, following in zip(words, [*words[1:], None], strict=False):
            if word.partition("=")[0] == "--data":
                name = word.partition("=")[2] or following
        fingerprint = identity.get("train") if isinstance(identity, dict) else None
        return cls(name=name, legacy=True, train_fingerprint=fingerprint)

    def after(self, earlier: "DataRecord | None") -> "DataRecord":
        """The record of a model that went on from the weights of one with the record `earlier`."""
        if earlier is None:
            return self
        trained = np.concatenate([self.trained_hashes(), earlier.trained_hashes()])
        validated = np.concatenate([self.validated_hashes(), earlier.validated_hashes()])
        return replace(self, trained=_packed(trained), validated=_packed(validated))

    def trained_hashes(self) -> Hashes:
        return _unpacked(self.trained)

    def validated_hashes(self) -> Hashes:
        return _unpacked(self.validated)
