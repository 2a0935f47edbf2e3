"""The three sizes of job: `quick` for a laptop, `standard` for a GPU hour, `paper` as published."""

from dataclasses import dataclass, replace
from pathlib import Path

from robustnas.core.errors import unknown
from robustnas.data.dataset import Dataset
from robustnas.models.architectures import Size
from robustnas.spaces.base import Skeleton
from robustnas.training.recipes import Recipe, load_recipe

_SMALL_IMAGE, _SMALLEST_IMAGE = 32 * 32, 28 * 28
_IMAGES_BETWEEN_VALIDATIONS = 10_000


@dataclass(frozen=True)
class Preset:
    sizes: dict[str, Size]
    """Of the final network of `run`, by space."""
    trial_sizes: dict[str, Size]
    """Of the supernet, and of the networks that the train evaluator trains."""
    spaces: dict[str, dict[str, str]]
    proxy_budget: int
    measured_budget: int
    """For the evaluators that use accuracy."""
    fidelity_images: tuple[int, int]
    strategies: dict[str, dict[str, int]]
    """Default settings, by strategy."""
    recipe: str
    work: int | None
    """How many 32×32 images the final training sees in all, if the recipe's epochs are not to be used."""
    supernet_work: int | None
    trial_work: int
    test_images: int | None
    auto_work: float
    """The multiply-accumulates of the method `auto`, counting one forward pass for each training image."""


PRESETS = {
    "quick": Preset(
        sizes={"darts": (5, 8), "nb201": (1, 16), "wrn": (None, 4)},
        trial_sizes={"darts": (3, 8), "nb201": (1, 8), "wrn": (None, 4)},
        spaces={
            "wrn": {"depths": "1+2+3", "widths": "1+2+3+4"},
            "residual": {"widths": "8+12+16+20+24", "depths": "1+2", "stems": "2+3+4"},
        },
        proxy_budget=100,
        measured_budget=40,
        fidelity_images=(64, 400),
        strategies={"es-crna-me": {"population": 10, "low_fidelity": 80}},
        recipe="fast:batch_size=32:shift=0:validation_images=400",
        work=16_000,
        supernet_work=50_000,
        trial_work=3_000,
        test_images=1_000,
        auto_work=8e11,
    ),
    "standard": Preset(
        sizes={"darts": (8, 16), "wrn": (None, 8)},
        trial_sizes={"darts": (8, 16), "nb201": (2, 16), "wrn": (None, 4)},
        spaces={
            "wrn": {"depths": "2+3+4+5", "widths": "2+4+6+8"},
            "residual": {"widths": "16+24+32+48+64", "depths": "1+2+3"},
        },
        proxy_budget=300,
        measured_budget=60,
        fidelity_images=(100, 1_000),
        strategies={},
        recipe="pgd:epochs=30:schedule=cosine:weight_decay=5e-4:normalise=true:averaging=0.995",
        work=None,
        supernet_work=1_000_000,
        trial_work=50_000,
        test_images=10_000,
        auto_work=5e14,
    ),
    "paper": Preset(
        sizes={},
        trial_sizes={"darts": (8, 16)},
        spaces={},
        proxy_budget=1_000,
        measured_budget=80,
        fidelity_images=(100, 5_000),
        strategies={"es-crna-me": {"fitted": False, "joint": False}},
        recipe="pgd",
        work=None,
        supernet_work=None,
        trial_work=250_000,
        test_images=None,
        auto_work=5e15,
    ),
}


def choose_preset(name: str) -> Preset:
    if name.lower() not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name.lower()]


def sized_recipe(
    recipe: str | Path | Recipe, dataset: Dataset, work: int | None, epochs: int | None = None
) -> Recipe:
    """`recipe` cut to about `work` small images: fewer epochs, then shorter ones. `epochs` overrules it."""
    chosen = load_recipe(recipe, epochs=epochs)
    if work is None or epochs is not None:
        return chosen
    _, height, width = dataset.image_shape
    affordable = work * _SMALL_IMAGE // max(height * width, _SMALLEST_IMAGE)
    images = max(affordable, work // 4)  # large images take longer, but too few would teach nothing
    fewest_epochs = 1 + work // _IMAGES_BETWEEN_VALIDATIONS
    count = min(max(round(images / len(dataset.train)), fewest_epochs), chosen.epochs)
    return chosen.changed({"epochs": count, "epoch_images": max(2, images // count)}, "the recipe")


def at_most(final: Skeleton, size: Size) -> Skeleton:
    """`final` at `size`, unless it was asked to be smaller still."""
    cells, channels = (
        min(filter(None, pair), default=None)
        for pair in zip((final.cells, final.channels), size, strict=True)
    )
    return replace(final, cells=cells, channels=channels)
