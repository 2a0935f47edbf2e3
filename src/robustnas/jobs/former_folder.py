"""Finds the folder that release 0.1 would have used for a command without --out."""

import glob
from collections.abc import Mapping
from pathlib import Path

from robustnas.core.errors import UsageError
from robustnas.data.dataset import Dataset
from robustnas.data.loading import load_data
from robustnas.runs.folder import RunFolder, default_folder


def former_folder(name: str, settings: Mapping[str, object], dataset: Dataset) -> Path | None:
    """A default name is a digest of the settings, in which that release described the data otherwise."""
    for path in sorted(default_folder(name, settings).parent.glob(f"{glob.escape(name)}-??????")):
        try:
            folder = RunFolder.read(path)
            stored = folder.settings.get("data")
            if folder.has_checksums or default_folder(name, {**settings, "data": stored}) != path:
                continue
            if load_data(dataset, out=path).image_shape == tuple(folder.settings["data"]["image_shape"]):
                return path
        except UsageError:  # no run folder, or one of other pictures
            continue
    return None
