"""What users may give as ARCH, and building it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable
from robustnas.data.dataset import Dataset
from robustnas.networks.network import Network
from robustnas.runs.folder import MODEL, RunFolder
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network, tidy_arch


class Found(Protocol):
    """The result of a search, a training or a run."""

    @property
    def skeleton(self) -> Skeleton: ...


Arch = str | Path | Found


def is_path(text: str | Path) -> bool:
    """Whether `text` names something on disk. Unlike pathlib, this tolerates a text too long to be a name."""
    return os.path.exists(text)  # noqa: PTH110


def model_file_in(folder: Path) -> Path:
    if not (folder / MODEL).is_file():
        raise UsageError(
            f"{folder} holds a `{RunFolder.read(folder).kind}` without a trained model. "
            "Finish it, or train its architecture."
        )
    return folder / MODEL


def _result_of(arch: Arch) -> dict[str, Any] | None:
    """The result that `arch` is, or that its folder holds. A published name wins over a plain folder."""
    if not isinstance(arch, str | Path):
        best: Any = getattr(arch, "best", arch)
        if not isinstance(getattr(best, "arch", None), str):
            raise UsageError(
                f"A {type(arch).__name__} is not an architecture. Give its text, its name, or the result "
                "or the folder of a search or a training."
            )
        return {"arch": best.arch, "skeleton": jsonable(getattr(arch, "skeleton", None))}
    if not is_path(arch):
        return None
    try:
        folder = RunFolder.read(Path(arch))
    except UsageError as error:
        try:
            tidy_arch(str(arch))
        except UsageError:
            raise error from None
        return None
    return folder.result() or {}


def resolve_arch(arch: Arch) -> str:
    """The architecture text for a genotype, cell string, WRN text, published name, result or its folder."""
    result = _result_of(arch)
    if result is None:
        return tidy_arch(str(arch))
    found = result.get("arch") or result.get("best", {}).get("arch")
    if not found:
        raise UsageError(f"{arch} holds no finished search or training. Repeat its command to finish it.")
    return tidy_arch(found)


def resolve_archs(archs: Sequence[Arch] | None) -> list[str]:
    if isinstance(archs, str):
        raise UsageError("Give the architectures as a list, even if there is only one.")
    return [resolve_arch(arch) for arch in archs or ()]


def size_of(arch: Arch | None, cells: int | None, channels: int | None) -> tuple[int | None, int | None]:
    """The cells and channels to build with. A result brings its own, for which its budget was checked."""
    stored = ((None if arch is None else _result_of(arch)) or {}).get("skeleton") or {}
    return (
        stored.get("cells") if cells is None else cells,
        stored.get("channels") if channels is None else channels,
    )


def skeleton_for(arch: Arch | None, dataset: Dataset, cells: int | None, channels: int | None) -> Skeleton:
    return Skeleton(len(dataset.classes), dataset.image_shape, *size_of(arch, cells, channels))


def build(
    arch: Arch,
    *,
    classes: int = 10,
    image_shape: tuple[int, int, int] = (3, 32, 32),
    cells: int | None = None,
    channels: int | None = None,
    seed: int = 0,
    stem: str | None = None,
    auxiliary: bool = False,
) -> Network:
    """A freshly initialised network.

    Args:
        arch: An architecture's text, a published name, or the result or the folder of a search.
        classes: The number of logits.
        image_shape: Channels, height and width of the images.
        cells: The depth. By default, the space's published one.
        channels: The width of the first cell. By default, the space's published one.
        seed: Seed of the weights. The global random state is left alone.
        stem: For DARTS, "cifar" or "imagenet".
        auxiliary: For DARTS, whether to add the auxiliary head.

    Example:
        model = robustnas.build("darts_v2", classes=10, image_shape=(3, 32, 32), cells=8, channels=16)
    """
    return build_network(
        resolve_arch(arch), Skeleton(classes, image_shape, cells, channels, stem, auxiliary), seed
    )
