"""The training loop. Every step has its own seed, so a resumed run repeats an unbroken one exactly."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustnas.attacks.evaluation import accuracies_on, default_batch_size
from robustnas.core.errors import MeasurementError
from robustnas.core.isolation import seeded
from robustnas.core.progress import log, progress
from robustnas.core.seeds import derive_rng, derive_seed
from robustnas.data.dataset import Indices, Split
from robustnas.networks.frozen import frozen
from robustnas.networks.network import LayerTree
from robustnas.networks.weights import State, read_tensor_file, write_tensor_file
from robustnas.spaces.supernet import Supernet
from robustnas.training.batches import Feeder, augment
from robustnas.training.learner import Learner, section
from robustnas.training.objectives import Objective
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import Recipe

SECONDS_BETWEEN_CHECKPOINTS = 300.0


@dataclass
class History:
    """How far training has come. Each of `epochs` has its loss, rate and validation accuracy."""

    steps: int = 0
    epoch_loss: float = 0.0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_merit: float = -1.0
    diverged: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingData:
    train: Split
    validation: Split | None
    """Without it, the last epoch is kept."""
    flips: bool


def overfits_catastrophically(accuracy: dict[str, float], earlier: list[dict[str, float]]) -> bool:
    """One step no longer fools the network, but PGD does, far more than at its best (Wong et al., 2020)."""
    if "fgsm" not in accuracy:
        return False
    best = max((each["pgd-linf"] for each in earlier), default=0.0)
    return accuracy["fgsm"] - accuracy["pgd-linf"] > 0.2 and accuracy["pgd-linf"] < max(best / 2, 0.05)


class Training:
    """Trains `network` in place, and leaves it in eval mode with the weights of its best epoch."""

    def __init__(
        self,
        network: LayerTree,
        data: TrainingData,
        recipe: Recipe,
        seed: int,
        ranks: Ranks,
        checkpoint: Path | None = None,
    ) -> None:
        self._data, self._recipe, self._seed = data, recipe, seed
        self._ranks, self._checkpoint = ranks, checkpoint
        self._objective = Objective(recipe, data.train.image_shape[0])
        self._learner = Learner(network, recipe, self._objective, ranks)
        self._feeder = Feeder(data.train, ranks.device)
        self._epoch_images = min(len(data.train), recipe.epoch_images or len(data.train))
        self._epoch_steps = max(
            1, min(math.ceil(self._epoch_images / recipe.batch_size), self._epoch_images // 2)
        )
        self._history = History()
        self._best: State = {}
        self._saved_at = time.monotonic()

    def run(self, label: str | None = "Training") -> History:
        """Without a `label`, nothing is shown."""
        self._resume()
        history, total = self._history, self._recipe.epochs * self._epoch_steps
        with progress(label or "", total, history.steps, shown=bool(label) and self._ranks.leads) as advance:
            while len(history.epochs) < self._recipe.epochs and not history.diverged:
                self._train_epoch(advance)
                if self._ranks.leads:
                    self._close_epoch(shown=bool(label))
                    self._save()
                self._history = history = self._ranks.from_leader(history)
        if not history.best_epoch:
            raise MeasurementError(
                "Training diverged in its first epoch: the loss is not finite. Lower --lr."
            )
        self._learner.finish(self._ranks.from_leader(self._best))
        return history

    def _groups(self, epoch: int) -> list[Indices]:
        """This rank's share of each batch. Batches are near equal, so none is too small for BN."""
        order = derive_rng(self._seed, "order", epoch).permutation(len(self._data.train))
        count = self._ranks.count
        return [
            np.resize(batch, max(2, math.ceil(len(batch) / count)) * count)[self._ranks.rank :: count]
            for batch in np.array_split(order[: self._epoch_images], self._epoch_steps)
        ]

    def _train_epoch(self, advance: Callable[[int], None]) -> None:
        history, recipe, network = self._history, self._recipe, self._learner.network
        epoch = len(history.epochs)
        network.drop_path = recipe.drop_path * epoch / recipe.epochs
        flips = self._data.flips if recipe.flip is None else recipe.flip
        loss = torch.tensor(history.epoch_loss, device=self._ranks.device)
        for images, labels in self._feeder.batches(
            self._groups(epoch)[history.steps - epoch * self._epoch_steps :]
        ):
            if isinstance(network, Supernet):
                network.sample_path(derive_rng(self._seed, "path", history.steps))
            else:
                self._learner.pace_statistics(history.steps, recipe.epochs * self._epoch_steps)
            with (
                seeded(derive_seed(self._seed, history.steps, self._ranks.rank), images.device),
                torch.enable_grad(),
            ):
                moved = augment(images, recipe.shift, flips)
                loss += self._learner.step(moved, labels, self._rate(history.steps), history.steps)
            history.steps += 1
            advance(1)
            if self._ranks.leads and time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                history.epoch_loss = float(loss)
                self._save()
        history.epoch_loss = float(loss)

    def _rate(self, step: int) -> float:
        return self._recipe.learning_rate((step + 0.5) / (self._recipe.epochs * self._epoch_steps))

    def _close_epoch(self, shown: bool) -> None:
        history, epoch = self._history, len(self._history.epochs) + 1
        loss, history.epoch_loss = history.epoch_loss / self._epoch_steps, 0.0
        try:
            accuracy = self._validate() if math.isfinite(loss) else None
        except MeasurementError:
            accuracy = None
        if accuracy is None:
            history.diverged = True
            history.warnings.append(
                f"Training diverged in epoch {epoch}, and stopped. The best earlier epoch is kept."
            )
            return
        merit = self._objective.merit(accuracy) if accuracy else 0.0
        earlier = [each["validation"] for each in history.epochs]
        if overfits_catastrophically(accuracy, earlier) and not history.warnings:
            history.warnings.append(
                f"Catastrophic overfitting in epoch {epoch}: {accuracy['fgsm']:.0%} under FGSM, but "
                f"{accuracy['pgd-linf']:.0%} under PGD. The best epoch is kept. Try the pgd recipe."
            )
        if merit >= history.best_merit:
            history.best_epoch, history.best_merit = epoch, merit
            self._best = {
                name: value.cpu().clone() for name, value in self._learner.candidate.state_dict().items()
            }
        history.epochs.append(
            {"epoch": epoch, "loss": loss, "lr": self._rate(history.steps - 1), "validation": accuracy}
        )
        if shown:
            figures = "".join(f", {name} {value:.1%}" for name, value in accuracy.items())
            log.info("Epoch %d/%d: loss %.3f%s", epoch, self._recipe.epochs, loss, figures)

    def _validate(self) -> dict[str, float]:
        if self._data.validation is None:
            return {}
        device = self._ranks.device
        split = self._data.validation.subset(slice(self._recipe.validation_images))
        with frozen(self._learner.candidate, split.subset(slice(1)).tensors(device)[0]) as model:
            batches = split.batches(default_batch_size(split.image_shape), device)
            return accuracies_on(model, batches, self._objective.watched(), self._seed)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._checkpoint is not None and math.isfinite(self._history.epoch_loss):
            tensors = self._learner.tensors() | {f"best/{name}": value for name, value in self._best.items()}
            details = {"history": asdict(self._history), "scaler": self._learner.scaler.state_dict()}
            write_tensor_file(self._checkpoint, tensors, "checkpoint", details)

    def _resume(self) -> None:
        path = self._checkpoint
        stored = self._ranks.from_leader(
            read_tensor_file(path, "checkpoint") if path and path.exists() else None
        )
        if stored is not None:
            tensors, details = stored
            self._learner.restore(tensors)
            if details["scaler"]:
                self._learner.scaler.load_state_dict(details["scaler"])
            self._history, self._best = History(**details["history"]), section(tensors, "best")
