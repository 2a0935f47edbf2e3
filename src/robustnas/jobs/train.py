"""Training one architecture, and measuring it on the test images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.attacks.evaluation import Evaluation
from robustnas.attacks.suites import at_radius, choose_attacks
from robustnas.core.files import write_atomically
from robustnas.core.settings import split_names
from robustnas.data.loading import load_data
from robustnas.evaluation.streaming import evaluate_split, first_images
from robustnas.execution.resources import Resources
from robustnas.models.architectures import resolve_arch, skeleton_for
from robustnas.options.base import job
from robustnas.options.train import TrainOptions
from robustnas.runs.folder import CHECKPOINT, MODEL, open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.saved import model_bytes, read_model
from robustnas.training.fitting import Fitter
from robustnas.training.ranks import joined_ranks
from robustnas.training.recipes import load_recipe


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


@job(TrainOptions)
def train(options: TrainOptions) -> TrainResult:
    """Train ARCH, keep its best epoch on the validation images, and attack that on the test images.

    Without a `suite`, the final attack is PGD-20 at the recipe's radius, reported as `pgd-linf`.
    """
    text, resources = resolve_arch(options.arch), Resources(options.device, options.workers)
    threats = options.threats and split_names(options.threats, "threat")
    chosen = load_recipe(
        options.recipe,
        epochs=options.epochs,
        batch_size=options.batch_size,
        lr=options.lr,
        eps=options.eps,
        threats=threats,
    )
    attacks = choose_attacks(
        None if options.suite else ["clean", at_radius("pgd-linf", chosen.eps)], options.suite
    )
    if options.suite is None:
        attacks = dict(zip(("clean", "pgd-linf"), attacks.values(), strict=True))
    dataset = load_data(options.data, image_size=options.image_size)
    skeleton = skeleton_for(options.arch, dataset, options.cells, options.channels)
    test, cautions = first_images(dataset.test, options.images)
    fitter, path = Fitter.of(dataset, skeleton, chosen, options.seed), Path(options.out) / MODEL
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
            "attacks": list(attacks.items()),
            "images": len(test),
        }
        with open_run(options.out, "train", options.identity(settings)) as folder:
            network, history = fitter.fit(text, ranks, folder.path / CHECKPOINT, "Training")
            write_atomically(path, model_bytes(network, card))
            # The figures are those of the file that is delivered.
            delivered = read_model(path)[0].to(ranks.device)
            measured = evaluate_split(
                delivered, test, attacks, ranks.device, options.seed, Journal(folder.path)
            )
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
