"""Fits a recipe to the data: its length, and regularisation that grows with how often an image is shown."""

import math

from robustnas.training.recipes import Recipe

_VALIDATIONS, _IMAGES_BETWEEN_VALIDATIONS = 10, 5_000
_MOST_STEPS, _LARGEST_BATCH = 40_000, 512


def resolve_auto(recipe: Recipe, train_images: int, extra_images: int = 0) -> Recipe:
    """`recipe` with a number in place of each `auto`."""
    passes = recipe.epochs * epoch_images(recipe, train_images) / (train_images + extra_images)
    chosen = {"cutmix": 0.8 * _rise(passes, 30, 300), "filter_decay": 0.05 + 0.05 * _rise(passes, 5, 50)}
    return recipe.model_copy(
        update={name: round(value, 3) for name, value in chosen.items() if getattr(recipe, name) == "auto"}
    )


def _rise(passes: float, start: float, end: float) -> float:
    """From 0 to 1, evenly in the logarithm."""
    return min(max(math.log(passes / start) / math.log(end / start), 0.0), 1.0)


def with_images(recipe: Recipe, images: int, train_images: int) -> Recipe:
    """`recipe` cut or stretched to that many images. A very long one takes larger batches, if it may."""
    epochs, batch_size = min(_VALIDATIONS, math.ceil(images / _IMAGES_BETWEEN_VALIDATIONS)), recipe.batch_size
    if recipe.balance is None:
        epochs = max(epochs, math.ceil(images / train_images))
    while (
        "batch_size" not in recipe.model_fields_set
        and images / batch_size > _MOST_STEPS
        and batch_size < _LARGEST_BATCH
    ):
        batch_size *= 2
    length = {
        "epochs": max(epochs, 1),
        "epoch_images": max(2, images // max(epochs, 1)),
        "batch_size": batch_size,
    }
    return recipe.changed(length, "the recipe")


def tuning_cycle(main: Recipe, images: int, epochs: int, rate_share: float) -> Recipe:
    """One cycle of `images` at a share of the rates of `main`, for weights that are already trained."""
    changes = {
        "epochs": epochs,
        "epoch_images": max(2, images // epochs),
        "balance": main.balance or 0.0,  # so that an epoch may pass over the images several times
        "schedule": "cyclic",
        "warmup": 0.1,
        "eps_ramp": 0,
        "lr": rate_share * main.lr,
        "filter_lr": rate_share * main.filter_lr,
    }
    return main.changed(changes, "the recipe")


def epoch_images(recipe: Recipe, train_images: int) -> int:
    """A shuffled epoch is one pass at most. A balanced one may go round several times."""
    wanted = recipe.epoch_images or train_images
    return min(wanted, train_images) if recipe.balance is None else wanted
