"""What a model records about the data that it was trained on."""

import base64
from dataclasses import dataclass, field, replace

import numpy as np

from robustnas.data.dataset import Dataset
from robustnas.data.hashing import HASH_BYTES, Hashes
from robustnas.data.scales import Scale


def _packed(hashes: Hashes) -> str:
    rows = np.unique(hashes).astype("<u8").view(np.uint8).reshape(-1, 8)
    return base64.b64encode(rows[:, :HASH_BYTES].tobytes()).decode()


def _unpacked(text: str) -> Hashes:
    rows = np.frombuffer(base64.b64decode(text), dtype=np.uint8).reshape(-1, HASH_BYTES)
    return np.pad(rows, ((0, 0), (0, 8 - HASH_BYTES))).view("<u8")[:, 0]


@dataclass(frozen=True)
class DataRecord:
    """Plain JSON values: `DataRecord(**stored)` restores it."""

    location: str | None = None
    """A data set's name, or an absolute path with its settings. None for data given in memory."""
    name: str | None = None
    """The data as it was typed, which finds it again when it has moved along with the model."""
    reader: str | None = None
    """The reader that read and split it, if that is not the current one."""
    split_seed: int = 0
    scale: Scale | None = None
    trained: str = field(default="", repr=False)
    """The sorted hashes of the training images, in Base64. Release 0.1 kept none."""
    validated: str = field(default="", repr=False)
    train_fingerprint: str | None = None
    """For a model of release 0.1, what its run folder knows of the training images."""

    def __post_init__(self) -> None:
        if self.scale is not None:  # JSON gives a list
            object.__setattr__(self, "scale", (float(self.scale[0]), float(self.scale[1])))

    @classmethod
    def of(cls, dataset: Dataset) -> "DataRecord":
        origin = dataset.origin
        return cls(
            origin.data,
            dataset.name if origin.data else None,
            "1" if dataset.train.legacy else None,
            origin.split_seed,
            dataset.scale,
            _packed(dataset.train.hashes()),
            _packed(dataset.validation.hashes()),
        )

    @property
    def legacy(self) -> bool:
        return self.reader == "1"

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
