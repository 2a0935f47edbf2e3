"""Train one model, save it and attack it. `train`, `run` and `compare` all do that here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from robustnas.attacks.base import Attack
from robustnas.attacks.suites import applicable
from robustnas.core.errors import UsageError
from robustnas.core.files import write_atomically
from robustnas.core.notices import collecting, warn
from robustnas.core.progress import log
from robustnas.core.results import Result
from robustnas.data.dataset import Dataset, Split
from robustnas.data.extra_data import ExtraData
from robustnas.evaluation.result import Evaluation
from robustnas.evaluation.streaming import evaluate_split, weights_digest
from robustnas.execution.resources import Resources
from robustnas.models.calibration import calibrate_module
from robustnas.models.for_training import card_for, inspected, untrained
from robustnas.models.model import model_bytes, remember
from robustnas.models.spec import ModelSpec
from robustnas.networks.logits import unwrapped
from robustnas.networks.weights import DamagedFileError, load_strictly, read_tensor_file
from robustnas.pipelines.final_attacks import trained_threats
from robustnas.runs.folder import CHECKPOINT, MODEL
from robustnas.runs.journal import Journal
from robustnas.runs.output import Output
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import Cost
from robustnas.spaces.saved import ModelCard, card_from
from robustnas.training.fitting import Trainer
from robustnas.training.history import History, seconds_spent
from robustnas.training.ranks import Ranks, joined_ranks
from robustnas.training.recipes import Recipe

_RECORDED = ("best_epoch", "epochs", "warnings", "path", "images")
"""What a model's card keeps of its `History`. Without times, equal trainings give equal files."""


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
    evaluation: Evaluation | None
    """None on the ranks of `torchrun` other than the first."""
    classes: list[str] = field(default_factory=list)
    training_path: str = ""
    """What computed the passes of training."""
    training_seconds: float = field(default=0.0, compare=False)
    images_seen: int = 0
    data: dict[str, str] = field(default_factory=dict)
    """The `name` of the data, and its `layout`, which says how it was split."""
    network: nn.Module | None = field(default=None, repr=False, compare=False, metadata={"json": False})
    """The trained module, on the CPU and in eval mode."""


@dataclass(frozen=True)
class Job:
    """A model with all that its training needs. It holds no test images, and can be sent to a worker."""

    spec: ModelSpec
    card: ModelCard
    trainer: Trainer
    identity: dict[str, object]
    """Names its code and its first weights."""
    cost: Cost
    calibrates: bool = False

    @classmethod
    def of(cls, spec: ModelSpec, dataset: Dataset, trainer: Trainer) -> "Job":
        """Raises a UsageError if the model or its starting weights do not suit the data."""
        card = card_for(spec, dataset, trainer.statistics)
        identity, cost = inspected(spec, card)
        if not cost.connected:
            raise UsageError(
                f"{spec.name} is disconnected: its output does not depend on the image. Choose another."
            )
        return cls(spec, card, trainer, identity, cost)

    def train(
        self, ranks: Ranks, checkpoint: Path | None = None, label: str | None = None
    ) -> tuple[nn.Module, History]:
        module = self._new_module(self.trainer.seed, self.trainer.recipe.auxiliary > 0)
        return module, self.trainer.fit(module, ranks, checkpoint, label, origin=self.identity)

    def save(self, module: nn.Module, history: History, path: Path, run: str = "") -> None:
        """`run` is the identity of the folder that the model belongs to."""
        recipe = self.trainer.recipe
        training = {
            "run": run,
            "seed": self.trainer.seed,
            "eps": recipe.eps,
            "threats": list(trained_threats(recipe)),
        }
        write_atomically(
            path, model_bytes(module, replace(self.card, training=training | _recorded(history)))
        )

    def complete(
        self,
        test: Split,
        attacks: Mapping[str, Attack],
        ranks: Ranks,
        path: Path,
        checkpoint: Path | None,
        *,
        label: str = "Training",
        run: str = "",
    ) -> TrainResult:
        """Train unless `path` holds the model, and attack the weights in that file.

        With a `run`, `path` lies in that run folder, whose journal then keeps the attacks' progress.
        """
        is_finished = ranks.from_leader(_is_finished(path, run))
        if not is_finished:
            trained, history = self.train(ranks, checkpoint, label)
            ranks.leave()
            if self.calibrates and self.trainer.data.validation is not None:
                calibrate_module(trained, self.trainer.data.validation, ranks.device)
            Journal(path.parent).set_aside()
            self.save(trained, history, path, run)
        ranks.leave()
        state, details = read_tensor_file(path, "model")
        card, module = card_from(details, path), self._new_module(seed=0, auxiliary=False)
        load_strictly(unwrapped(module), state, path)
        remember(module, card).to(ranks.device).eval()
        warn(*card.training.get("warnings", ()))
        journal = Journal(path.parent, source=weights_digest(module)) if run else None
        evaluation = evaluate_split(
            module,
            test,
            attacks,
            ranks.device,
            self.trainer.seed,
            journal,
            classes=card.classes,
            trained_here=True,
        )
        warn(*evaluation.warnings)
        if "untraced" in details:
            warn(
                f"The model file holds weights alone, because {details['untraced']}. To use them, give the "
                "model's code as file.py:factory, with that file as --weights or --init."
            )
        result = self._result(path, card.training, module, evaluation)
        return replace(result, training_seconds=seconds_spent(checkpoint))

    def follow(self, ranks: Ranks, path: Path) -> TrainResult:
        """The part in `complete` of the ranks other than the first."""
        if ranks.from_leader(None):
            return self._result(path, {}, None, None)
        module, history = self.train(ranks)
        return self._result(path, _recorded(history), module, None)

    def _new_module(self, seed: int, auxiliary: bool) -> nn.Module:
        with collecting(forward=False):  # `of` has reported all this
            return untrained(self.spec, self.card, seed, auxiliary=auxiliary).module

    def _result(
        self, path: Path, history: Mapping[str, Any], module: nn.Module | None, evaluation: Evaluation | None
    ) -> TrainResult:
        return TrainResult(
            arch=self.spec.name,
            params=self.cost.params,
            macs=self.cost.macs,
            skeleton=self.card.skeleton,
            model=path,
            accuracy=evaluation.accuracy if evaluation else {},
            best_epoch=history.get("best_epoch", 0),
            epochs=history.get("epochs", []),
            evaluation=evaluation,
            classes=self.card.classes,
            training_path=history.get("path", ""),
            images_seen=history.get("images", 0),
            network=None if module is None else module.cpu(),
        )


def _recorded(history: History) -> dict[str, Any]:
    return {key: getattr(history, key) for key in _RECORDED}


def _is_finished(path: Path, run: str) -> bool:
    """A model that is whole is never trained again, whatever became of its checkpoint."""
    if not path.exists():
        return False
    try:
        card = card_from(read_tensor_file(path, "model")[1], path)
    except DamagedFileError:
        log.warning("%s is damaged, and is made again.", path)
        return False
    if card.training.get("run") != run:
        raise UsageError(
            f"{path} comes from another training than this folder's. Put the right file back, or move it "
            "away to have the model made again."
        )
    return True


def train_in_folder(
    spec: ModelSpec,
    dataset: Dataset,
    recipe: Recipe,
    attacks: Mapping[str, Attack],
    output: Output,
    seed: int,
    resources: Resources,
    *,
    images: int | None = None,
    seconds: float | None = None,
    extra: ExtraData | None = None,
    calibrate: bool = False,
) -> TrainResult:
    """Make or resume a `train` folder. `images` limits the test images, and `seconds` is a time to fill."""
    with output.collecting():
        warn(*dataset.warnings)
        if spec.file is not None and spec.weights is None:
            warn(
                "Training starts afresh, with only the architecture of the trained model that was given. "
                "To go on from its weights, give it as --init."
            )
        job = Job.of(
            spec, dataset, Trainer.of(dataset, recipe, seed, seconds, extra.split if extra else None)
        )
        applicable(attacks, dataset.image_shape)  # a missing extra is named before the training
        test = dataset.test.limited(images)
        settings = job.identity | {"recipe": recipe, "data": dataset.identity(), "seed": seed}
        settings["class_names"] = dataset.classes
        if calibrate:
            job, settings["calibrate"] = replace(job, calibrates=True), True
        if extra is not None:
            settings["extra_data"] = extra.identity
        output = output.or_default("train", settings)
        settings |= {"attacks": list(attacks.items()), "images": len(test)}
        assert output.path is not None
        path, checkpoint = output.path / MODEL, output.path / CHECKPOINT
        with resources.here() as device, joined_ranks(device) as ranks:
            if not ranks.leads:
                return job.follow(ranks, path)
            with output.open("train", settings, growing=["attacks"]) as folder:
                result = job.complete(test, attacks, ranks, path, checkpoint, run=folder.identity)
                return folder.save_result(
                    replace(result, data={"name": dataset.name, "layout": dataset.layout})
                )
