"""Trains a supernet on uniformly sampled paths, and stores it for other searches."""

from pathlib import Path

import torch

from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable
from robustnas.core.notices import warn
from robustnas.core.seeds import digest
from robustnas.data.dataset import Dataset
from robustnas.networks.weights import load_strictly, read_tensor_file, write_tensor_file
from robustnas.runs.folder import CHECKPOINT
from robustnas.spaces.base import Skeleton, Space
from robustnas.spaces.supernet import Supernet
from robustnas.training.batches import channel_statistics
from robustnas.training.loop import Training, TrainingData
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import Recipe


def fit_supernet(
    path: Path,
    space: Space,
    skeleton: Skeleton,
    dataset: Dataset,
    recipe: Recipe,
    seed: int,
    device: torch.device,
) -> Supernet:
    """Train the supernet unless `path` already holds it. Its checkpoint lies beside `path` meanwhile."""
    checkpoint = path.with_name(CHECKPOINT)
    if not path.exists():
        supernet = Supernet(space, skeleton, seed)
        statistics = channel_statistics(dataset.train) if recipe.normalise else None
        if statistics:
            supernet.normalise_with(*statistics)
        data = TrainingData(dataset.train, None, recipe.flips(dataset))
        history = Training(supernet, data, recipe, seed, Ranks(device), checkpoint).run(
            "Training the supernet"
        )
        warn(*history.warnings)
        details = {
            "choices": space.choices(),
            "skeleton": skeleton,
            "statistics": statistics,
            "recipe": recipe,
        }
        details |= {"train": dataset.train.fingerprint(), "seed": seed, "epochs": history.epochs}
        write_tensor_file(path, supernet.state_dict(), "supernet", details)
    _check_origin(path, {"skeleton": skeleton, "recipe": recipe, "seed": seed})
    checkpoint.unlink(missing_ok=True)
    return read_supernet(path, space, dataset)[0]


def _check_origin(path: Path, wanted: dict[str, object]) -> None:
    details = read_tensor_file(path, "supernet")[1]
    stored = details | {"recipe": jsonable(Recipe(**details["recipe"]))}
    for name, value in jsonable(wanted).items():
        if stored[name] != value:
            raise UsageError(
                f"{path} was trained with another {name} than this search asks for. Delete it to train "
                "it again, or give it as --supernet with another --out."
            )


def read_supernet(path: Path, space: Space, dataset: Dataset) -> tuple[Supernet, str]:
    """The supernet, and a text that tells it from any other."""
    state, details = read_tensor_file(path, "supernet")
    if details["choices"] != jsonable(space.choices()):
        raise UsageError(
            f"{path} is the supernet of another space. Give the --space that it was trained for."
        )
    if dataset.train.fingerprint() != details["train"]:
        raise UsageError(f"{path} was trained on other images. Give the --data that it was trained on.")
    supernet = Supernet(space, Skeleton(**details["skeleton"]), seed=0)
    load_strictly(supernet, state, path)
    if details["statistics"]:
        supernet.normalise_with(*details["statistics"])
    return supernet, digest({key: value for key, value in details.items() if key != "reader"})[:16]
