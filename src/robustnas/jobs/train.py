"""Training one model, and measuring it on the test images."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from robustnas.attacks.base import Attack
from robustnas.attacks.evaluation import Evaluation
from robustnas.attacks.norms import DEFAULT_EPS
from robustnas.attacks.suites import applicable, choose_attacks
from robustnas.core.files import write_atomically
from robustnas.core.progress import log
from robustnas.core.results import Result
from robustnas.core.settings import split_names
from robustnas.data.dataset import Dataset
from robustnas.evaluation.streaming import evaluate_split, first_images, weights_digest
from robustnas.execution.resources import Resources
from robustnas.models.finished import Finished, finished_model
from robustnas.models.model import record_of
from robustnas.models.own_data import data_for
from robustnas.models.starting import StartingPoint, starting_point
from robustnas.models.trainable import Trainable
from robustnas.options.base import job
from robustnas.options.train import TrainOptions
from robustnas.runs.folder import CHECKPOINT, MANIFEST, MODEL, RunFolder, default_folder, open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import check_sizes
from robustnas.training.extra_data import ExtraData, read_extra_data
from robustnas.training.fitting import Fitter
from robustnas.training.objectives import final_attacks
from robustnas.training.ranks import Ranks, joined_ranks
from robustnas.training.recipes import Recipe, load_recipe


@dataclass(frozen=True)
class TrainResult(Result):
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
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    training_path: str = ""
    """What computed the passes of training."""
    training_seconds: float = field(default=0.0, compare=False)
    images_seen: int = 0
    network: nn.Module | None = field(default=None, repr=False, compare=False, metadata={"json": False})
    """The trained module, on the CPU and in eval mode."""


@job(TrainOptions)
def train(options: TrainOptions) -> TrainResult:
    """Train a model, keep its best epoch on the validation images, and attack that on the test images.

    A module is copied, and the caller's is left as it was. Without a `suite`, the final attacks are
    PGD-20 at the recipe's radius, reported as `pgd-linf`, and the threats that were trained against.

    Returns:
        The figures, the model's file as `model`, and the trained module as `network`.

    Example:
        trained = robustnas.train(my_module, data="photos", recipe="pgd", epochs=10, out="runs/mine")
        further = robustnas.train(init=trained, data="more-photos", epochs=5, out="runs/further")
    """
    resources, earlier = Resources(options.device, options.workers), _started_before(options.out)
    start = starting_point(
        options.arch,
        options.init,
        cells=options.cells,
        channels=options.channels,
        mean=options.mean,
        std=options.std,
    )
    recipe, cautions = _recipe(options, start, earlier), []
    attacks = _attacks(options, recipe, earlier)
    if start.afresh:
        cautions.append(
            "Training starts afresh, with only the architecture of the trained model that was given. "
            "To go on from its weights, give it as --init."
        )
        log.warning(cautions[-1])
    dataset = data_for(
        options.data,
        record_of(start.earlier),
        start.image_shape,
        start.cropped,
        options.image_size,
        options.out,
    )
    if start.origin == "architecture" and earlier is None:
        check_sizes([start.name], options.cells, options.channels, dataset.image_shape)
    model = Trainable.of(start, dataset)
    return train_model(
        model,
        dataset,
        recipe,
        options.out,
        options.seed,
        resources,
        attacks,
        options.images,
        seconds=options.seconds,
        extra=read_extra_data(Path(options.extra_data), dataset) if options.extra_data else None,
        warnings=cautions,
    )


def _started_before(out: str | Path | None) -> RunFolder | None:
    return RunFolder.read(Path(out)) if out is not None and (Path(out) / MANIFEST).is_file() else None


def _recipe(options: TrainOptions, start: StartingPoint, earlier: RunFolder | None) -> Recipe:
    """Trained weights are fine-tuned, at the radius that they were trained for, unless the user says."""
    # Weights that were trained here are robust already, and larger steps would only undo that.
    default = "finetune:trust=0" if start.earlier else "finetune" if start.pretrained else "fast"
    recipe = load_recipe(
        options.recipe or default,
        epochs=options.epochs,
        batch_size=options.batch_size,
        lr=options.lr,
        eps=options.eps,
        threats=options.threats and split_names(options.threats, "threat"),
    )
    if start.earlier and "eps" in start.earlier.training and "eps" not in recipe.model_fields_set:
        recipe = load_recipe(recipe, eps=start.earlier.training["eps"])
    if options.threats and earlier and not earlier.has_checksums:  # the first release ignored --threats
        objective = earlier.settings.get("recipe", {}).get("objective", recipe.objective)
        recipe = recipe.model_copy(update={"objective": objective})
    return recipe


def _attacks(options: TrainOptions, recipe: Recipe, earlier: RunFolder | None) -> dict[str, Attack]:
    trained_for = final_attacks(recipe)
    if options.suite is None:
        return trained_for
    stated = options.eps is not None or recipe.eps != DEFAULT_EPS
    attacks = choose_attacks(None, options.suite, eps=recipe.eps if stated else None)
    if earlier and not earlier.has_checksums:  # the first release ran a suite at its own radius
        attacks = choose_attacks(None, options.suite) | attacks
    threats = recipe.threats if recipe.objective == "multi" else ()
    return attacks | {
        name: trained_for[name] for name in threats if trained_for[name] not in attacks.values()
    }


def train_model(
    model: Trainable,
    dataset: Dataset,
    recipe: Recipe,
    out: str | Path | None,
    seed: int,
    resources: Resources,
    attacks: Mapping[str, Attack] | None = None,
    images: int | None = None,
    *,
    seconds: float | None = None,
    extra: ExtraData | None = None,
    warnings: list[str] | None = None,
) -> TrainResult:
    """Make or resume a `train` folder. `seconds` is a time to fill; `warnings` go into the result."""
    attacks = attacks or final_attacks(recipe)
    fitter = replace(Fitter.of(dataset, model.card.skeleton, recipe, seed), seconds=seconds)
    model = model.normalised(fitter.blank_card.mean, fitter.blank_card.std)
    if not model.outside:
        fitter.card(model.name)  # refuses a disconnected network
    applicable(attacks, dataset.image_shape)  # a missing extra is named before the training
    test, cautions = first_images(dataset.test, images)
    settings = model.identity() | {"recipe": recipe, "data": dataset.identity(), "seed": seed}
    if extra is not None:
        fitter = replace(fitter, data=replace(fitter.data, extra=extra.split))
        settings["extra_data"] = extra.identity
    out = Path(out or default_folder("train", settings))
    settings |= {"attacks": list(attacks.items()), "images": len(test)}
    with resources.here() as device, joined_ranks(device) as ranks, ExitStack() as stack:
        if not ranks.leads:
            return _follow(model, fitter, ranks, out)
        folder = stack.enter_context(open_run(out, "train", settings, growing=["attacks"]))
        finished = _lead(model, fitter, ranks, folder)
        # The figures are those of the weights in the file that is delivered.
        network = model.with_weights(finished.state, finished.card).to(ranks.device)
        journal = Journal(folder.path, source=weights_digest(network))
        measured = evaluate_split(
            network, test, attacks, ranks.device, seed, journal, classes=dataset.classes, trained_here=True
        )
        result = _result(model, out, finished.history, network.cpu(), measured)
        said = [*(warnings or ()), *result.warnings, *measured.warnings, *cautions]
        said += dataset.warnings
        if finished.untraced:
            said.append(
                f"{result.model} holds weights alone, because {finished.untraced}. To use them, give the "
                "model's code as file.py:factory, with that file as --weights or --init."
            )
        result = replace(result, warnings=said)
        folder.save_result(result)
    return result


def _lead(model: Trainable, fitter: Fitter, ranks: Ranks, folder: RunFolder) -> Finished:
    """A model that is finished and whole is never trained again, whatever became of its checkpoint."""
    finished = finished_model(folder, model.card)
    if ranks.from_leader(finished and finished.history) is None:
        network, history = _fit(model, fitter, ranks, folder.path / CHECKPOINT)
        Journal(folder.path).set_aside()
        seconds = history.pop("seconds")  # the same training must give the same file
        content = model.model_bytes(network, run=folder.identity, eps=fitter.recipe.eps, **history)
        write_atomically(folder.path / MODEL, content)
        finished = finished_model(folder, model.card, seconds)
    ranks.leave()
    assert finished is not None
    return finished


def _follow(model: Trainable, fitter: Fitter, ranks: Ranks, out: Path) -> TrainResult:
    network, history = None, ranks.from_leader(None)
    if history is None:
        network, history = _fit(model, fitter, ranks, None)
    return _result(model, out, history, None if network is None else network.cpu(), None)


def _fit(
    model: Trainable, fitter: Fitter, ranks: Ranks, checkpoint: Path | None
) -> tuple[nn.Module, dict[str, Any]]:
    network = model.fresh(fitter.seed, auxiliary=fitter.recipe.auxiliary > 0)
    history = fitter.fit_module(network, ranks, checkpoint, "Training", origin=model.identity())
    ranks.leave()
    return network, {
        key: getattr(history, key)
        for key in ("best_epoch", "epochs", "warnings", "path", "images", "seconds")
    }


def _result(
    model: Trainable,
    out: Path,
    history: dict[str, Any],
    network: nn.Module | None,
    measured: Evaluation | None,
) -> TrainResult:
    return TrainResult(
        arch=model.name,
        params=model.params,
        macs=model.macs,
        skeleton=model.card.skeleton,
        model=out / MODEL,
        accuracy=measured.accuracy if measured else {},
        best_epoch=history.get("best_epoch", 0),
        epochs=history.get("epochs", []),
        warnings=[*model.warnings, *history.get("warnings", ())],
        evaluation=measured,
        classes=model.card.classes,
        notes=model.notes,
        training_path=history.get("path", ""),
        training_seconds=history.get("seconds", 0.0),
        images_seen=history.get("images", 0),
        network=network,
    )
