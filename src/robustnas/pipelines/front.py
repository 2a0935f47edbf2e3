"""The front of size against robustness: a run's model, and the smaller ones from the same supernet."""

from dataclasses import dataclass, replace
from pathlib import Path

from robustnas.attacks.multi_targeted import MultiTargeted
from robustnas.core.notices import collecting
from robustnas.core.progress import log
from robustnas.pipelines.base import Choice, Task
from robustnas.pipelines.delivered import Delivered
from robustnas.pipelines.final_attacks import trained_threats
from robustnas.pipelines.train import TrainResult, train_in_folder
from robustnas.runs.output import Output


@dataclass(frozen=True)
class SizedModel(Delivered):
    arch: str
    params: int
    macs: int

    @classmethod
    def of(cls, trained: TrainResult, model: Path) -> "SizedModel":
        figures = replace(Delivered.measured(trained), model=model)
        return cls(**vars(figures), arch=trained.arch, params=trained.params, macs=trained.macs)


def tune_front(task: Task, choice: Choice, main: TrainResult, model: Path) -> list[SizedModel]:
    """From the largest, whose file is `model`. It is empty unless the method gave smaller ones."""
    assert main.evaluation is not None
    # The other l∞ attacks rarely break an image that multi-targeted does not.
    kept = {"clean", *trained_threats(task.recipe)}
    strongest = {name: each for name, each in task.attacks.items() if isinstance(each, MultiTargeted)}
    attacks = {name: each for name, each in task.attacks.items() if name in kept} | strongest
    front = [SizedModel.of(main, model)] if choice.smaller else []
    for each in choice.smaller:
        log.info("Tuning model %d of %d", len(front) + 1, len(choice.smaller) + 1)
        with collecting(forward=False):  # each stage's own result has its warnings
            trained = train_in_folder(
                each.spec,
                task.dataset,
                each.recipe,
                attacks if strongest else task.attacks,
                Output(each.folder / "train"),
                task.seed,
                task.resources,
                images=main.evaluation.images,
                seconds=each.seconds,
                calibrate=task.calibrate,
            )
        front.append(SizedModel.of(trained, trained.model))
    return front
