"""From a module, a data set and a recipe to a trained module."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from robustnas.data.dataset import Dataset, Split
from robustnas.networks.logits import Normalisation
from robustnas.networks.network import Network
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network
from robustnas.training.batches import channel_statistics
from robustnas.training.history import History
from robustnas.training.loop import Training, TrainingData
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import Recipe
from robustnas.training.resolution import at_working_resolution


@dataclass(frozen=True)
class Trainer:
    """All that training needs but the model. It holds no test images."""

    data: TrainingData
    recipe: Recipe
    seed: int
    statistics: Normalisation | None = None
    """The data's, if the recipe normalises."""
    seconds: float | None = None
    """A time for each training to fill, in place of the recipe's number of images."""

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        recipe: Recipe,
        seed: int,
        seconds: float | None = None,
        extra: Split | None = None,
    ) -> "Trainer":
        data = TrainingData(dataset.train, dataset.validation, recipe.flips(dataset), extra)
        return cls(
            data, recipe, seed, channel_statistics(dataset.train) if recipe.normalise else None, seconds
        )

    def portable(self) -> "Trainer":
        """A copy with its images in memory, for a machine that cannot see this one's cache."""
        return replace(self, data=self.data.changed(Split.in_memory))

    def network(self, arch: str, skeleton: Skeleton) -> Network:
        """A new network to train, for trials that are not saved."""
        network = build_network(arch, replace(skeleton, auxiliary=self.recipe.auxiliary > 0), self.seed)
        if self.statistics is not None:
            network.normalise_with(*self.statistics)
        return network

    def fit(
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
