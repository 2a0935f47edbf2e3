"""The settings that a recipe leaves to the data: the more often an image is shown, the stronger they are."""

import math

from robustnas.training.recipes import Recipe


def settled(recipe: Recipe, train_images: int) -> Recipe:
    """`recipe` with a number in place of each `auto`."""
    passes = recipe.epochs * epoch_images(recipe, train_images) / train_images
    pressure = min(max(math.log(passes / 5) / math.log(150 / 5), 0.0), 1.0)
    chosen = {"distortion": pressure, "filter_decay": 0.05 + 0.2 * pressure}
    return recipe.model_copy(
        update={name: round(value, 3) for name, value in chosen.items() if getattr(recipe, name) == "auto"}
    )


def epoch_images(recipe: Recipe, train_images: int) -> int:
    """A shuffled epoch is one pass at most. A balanced one may go round several times."""
    wanted = recipe.epoch_images or train_images
    return min(wanted, train_images) if recipe.balance is None else wanted
