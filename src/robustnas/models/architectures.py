"""What users may give as ARCH, and building it."""

import os
from collections.abc import Sequence
from pathlib import Path

from robustnas.core.errors import UsageError
from robustnas.data.dataset import Dataset
from robustnas.networks.network import Network
from robustnas.runs.folder import RunFolder
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network, tidy_arch


def is_path(text: str | Path) -> bool:
    """Whether `text` names something on disk. Unlike pathlib, this tolerates a text too long to be a name."""
    return os.path.exists(text)  # noqa: PTH110


def _folder(arch: str | Path) -> RunFolder | None:
    """The run folder that `arch` names. A published name wins over a folder that is not one."""
    if not is_path(arch):
        return None
    try:
        return RunFolder.read(Path(arch))
    except UsageError as error:
        try:
            tidy_arch(str(arch))
        except UsageError:
            raise error from None
        return None


def resolve_arch(arch: str | Path) -> str:
    """The architecture text for a genotype, cell string, WRN text, published name or output folder."""
    folder = _folder(arch)
    if folder is None:
        return tidy_arch(str(arch))
    result = folder.result() or {}
    found = result.get("arch") or result.get("best", {}).get("arch")
    if not found:
        raise UsageError(f"{arch} holds no finished search or training. Repeat its command to finish it.")
    return tidy_arch(found)


def resolve_archs(archs: Sequence[str | Path] | None) -> list[str]:
    if isinstance(archs, str):
        raise UsageError("Give the architectures as a list, even if there is only one.")
    return [resolve_arch(arch) for arch in archs or ()]


def skeleton_for(
    arch: str | Path | None, dataset: Dataset, cells: int | None, channels: int | None
) -> Skeleton:
    """The size to build at. An output folder brings its own, for which its budget was checked."""
    folder = None if arch is None else _folder(arch)
    stored = (folder.result() or {}).get("skeleton", {}) if folder else {}
    return Skeleton(
        len(dataset.classes),
        dataset.image_shape,
        stored.get("cells") if cells is None else cells,
        stored.get("channels") if channels is None else channels,
    )


def build(
    arch: str | Path,
    *,
    classes: int = 10,
    image_shape: tuple[int, int, int] = (3, 32, 32),
    cells: int | None = None,
    channels: int | None = None,
    seed: int = 0,
    stem: str | None = None,
    auxiliary: bool = False,
) -> Network:
    """A freshly initialised network, at its space's published size unless `cells` or `channels` is given.

    For DARTS, `stem` is "cifar" or "imagenet", and `auxiliary` adds the auxiliary head.
    """
    return build_network(
        resolve_arch(arch), Skeleton(classes, image_shape, cells, channels, stem, auxiliary), seed
    )
