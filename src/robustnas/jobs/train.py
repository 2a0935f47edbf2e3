"""Training one architecture, and measuring it on the test images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.attacks.evaluation import Evaluation
from robustnas.attacks.suites import at_radius, choose_attacks
from robustnas.core.files import write_atomically
from robustnas.core.settings import split_names
from robustnas.data.loading import DEFAULT_DATA, Data, load_data
from robustnas.evaluation.streaming import evaluate_split, first_images
from robustnas.execution.resources import Resources
from robustnas.models.architectures import resolve_arch, skeleton_for
from robustnas.runs.folder import CHECKPOINT, MODEL, open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.saved import model_bytes, read_model
from robustnas.training.fitting import Fitter
from robustnas.training.ranks import joined_ranks
from robustnas.training.recipes import Recipe, load_recipe


@dataclass(frozen=True)
class TrainResult:
    arch: str
    params: int
    macs: int
    skeleton: Skeleton
    model: Path
    accuracy: dict[str, float | None]
    """On the test images, by attack name. `evaluation` has each attack's settings."""
    best_epoch: int
    epochs: list[dict[str, Any]]
    warnings: list[str]
    evaluation: Evaluation | None
    """None on the ranks of `torchrun` other than the first."""


def train(
    arch: str | Path,
    *,
    out: str | Path,
    data: Data = DEFAULT_DATA,
    recipe: str | Path | Recipe = "fast",
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    eps: float | str | None = None,
    threats: str | Sequence[str] | None = None,
    suite: str | None = None,
    images: int | None = None,
    image_size: int | str | None = None,
    cells: int | None = None,
    channels: int | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
) -> TrainResult:
    """Train ARCH, keep its best epoch on the validation images, and attack that on the test images.

    Without a `suite`, the final attack is PGD-20 at the recipe's radius, reported as `pgd-linf`.
    """
    text, resources = resolve_arch(arch), Resources(device, workers)
    threats = threats and split_names(threats, "threat")
    chosen = load_recipe(recipe, epochs=epochs, batch_size=batch_size, lr=lr, eps=eps, threats=threats)
    attacks = choose_attacks(None if suite else ["clean", at_radius("pgd-linf", chosen.eps)], suite)
    if suite is None:
        attacks = dict(zip(("clean", "pgd-linf"), attacks.values(), strict=True))
    dataset = load_data(data, image_size=image_size)
    skeleton = skeleton_for(arch, dataset, cells, channels)
    test, cautions = first_images(dataset.test, images)
    fitter, path = Fitter.of(dataset, skeleton, chosen, seed), Path(out) / MODEL
    card, (params, macs, _) = fitter.card(text), cost_of(text, skeleton)
    with resources.here() as place, joined_ranks(place) as ranks:
        if not ranks.leads:
            _, history = fitter.fit(text, ranks)
            return TrainResult(
                text, params, macs, skeleton, path, {}, history.best_epoch, history.epochs, [], None
            )
        settings = {
            "arch": text,
            "skeleton": skeleton,
            "recipe": chosen,
            "data": dataset.identity(),
            "seed": seed,
        }
        with open_run(
            out, "train", settings | {"attacks": list(attacks.items()), "images": len(test)}
        ) as folder:
            network, history = fitter.fit(text, ranks, folder.path / CHECKPOINT, "Training")
            write_atomically(path, model_bytes(network, card))
            # The figures are those of the file that is delivered.
            delivered = read_model(path)[0].to(ranks.device)
            measured = evaluate_split(delivered, test, attacks, ranks.device, seed, Journal(folder.path))
            warnings = [
                *history.warnings,
                *measured.warnings,
                *cautions,
                *(f"Skipped {s}." for s in dataset.skipped),
            ]
            result = TrainResult(
                text,
                params,
                macs,
                skeleton,
                path,
                measured.accuracy,
                history.best_epoch,
                history.epochs,
                warnings,
                measured,
            )
            folder.save_result(result)
    return result
