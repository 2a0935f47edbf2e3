"""From an architecture, a data set and a recipe to a trained network."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from robustnas.core.errors import UsageError
from robustnas.data.dataset import Dataset, Split
from robustnas.networks.network import Network
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.saved import ModelCard
from robustnas.training.batches import channel_statistics
from robustnas.training.history import History
from robustnas.training.loop import Training, TrainingData
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import Recipe
from robustnas.training.resolution import at_working_resolution


@dataclass(frozen=True)
class Fitter:
    """All that training needs but the architecture. It holds no test images."""

    data: TrainingData
    blank_card: ModelCard
    recipe: Recipe
    seed: int
    seconds: float | None = None
    """A time for each training to fill, in place of the recipe's number of images."""

    @classmethod
    def of(cls, dataset: Dataset, skeleton: Skeleton, recipe: Recipe, seed: int) -> "Fitter":
        mean, std = channel_statistics(dataset.train) if recipe.normalise else (None, None)
        card = ModelCard("", skeleton, dataset.classes, mean, std, dataset.cropped)
        return cls(TrainingData(dataset.train, dataset.validation, dataset.flips), card, recipe, seed)

    def portable(self) -> "Fitter":
        """A copy with its images in memory, for a machine that cannot see this one's cache."""
        return replace(self, data=self.data.changed(Split.in_memory))

    def card(self, arch: str) -> ModelCard:
        if not cost_of(arch, self.blank_card.skeleton).connected:
            raise UsageError(
                f"{arch} is disconnected: its output does not depend on the image. Choose another."
            )
        return replace(self.blank_card, arch=arch)

    def fit(
        self, arch: str, ranks: Ranks, checkpoint: Path | None = None, label: str | None = None
    ) -> tuple[Network, History]:
        network = self.card(arch).network(self.seed, auxiliary=self.recipe.auxiliary > 0)
        return network, self.fit_module(network, ranks, checkpoint, label, origin=arch)

    def fit_module(
        self,
        module: nn.Module,
        ranks: Ranks,
        checkpoint: Path | None = None,
        label: str | None = None,
        *,
        origin: object = None,
    ) -> History:
        """Train `module` in place. `origin` is JSON that names its code and first weights."""
        trained, shrink = at_working_resolution(module, self.recipe)
        data = self.data.changed(shrink)
        training = Training(
            trained, data, self.recipe, self.seed, ranks, checkpoint, seconds=self.seconds, origin=origin
        )
        history = training.run(label)
        module.eval()
        return history
