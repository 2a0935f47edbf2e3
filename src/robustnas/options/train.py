"""The options of `train`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.options import groups
from robustnas.options.base import option
from robustnas.options.outside import Normalisation

if TYPE_CHECKING:
    from robustnas.data.loading import Data
    from robustnas.models.starting import Anything
    from robustnas.training.recipes import Recipe


class TrainOptions(
    groups.Output,
    groups.DataSource,
    groups.Training,
    groups.Radius,
    groups.AttackSuite,
    groups.ImageCount,
    groups.NetworkSize,
    Normalisation,
    groups.Seed,
    groups.Machine,
    groups.Watching,
):
    """Train an architecture, your own model or a pretrained one, and attack it on the test images."""

    command, function = "train", "train"
    examples = (
        "resnet18 --data cifar10 --recipe pgd --out runs/resnet",
        "net.py:make --data photos --out runs/mine",
        "hf:microsoft/resnet-50 --data photos --out runs/tuned",
        "--init runs/mine --data more-photos --epochs 5 --out runs/further",
    )

    arch: Anything | None = option(
        "An architecture's text, a published name, a search's folder, hf:REPOSITORY, or file.py:factory, "
        "which is run as code. In Python, also a module or an earlier result.",
        default=None,
        kw_only=False,
        argument=True,
        resume="resolved",
        shown_default="the model of --init",
    )
    out: str | Path | None = option(default=None, required=True)
    data: Data | None = option(default=None, shown_default="that of --init, or else fashion-mini")  # type: ignore[assignment]
    init: Anything | None = option(
        "Start from the weights of a finished run, or of a checkpoint. New classes get a new head.",
        default=None,
        resume="resolved",
        metavar="RUN",
    )
    recipe: str | Path | Recipe | None = option(
        default=None, shown_default="fast; finetune for weights that are already trained"
    )
    batch_size: int | None = option(
        "Images a step, over all ranks together.", default=None, resume="resolved"
    )
    lr: float | None = option("The peak learning rate.", default=None, resume="resolved")
    extra_data: str | Path | None = option(
        "An .npz of generated images, with image and label, to mix into every batch.",
        default=None,
        resume="resolved",
        metavar="FILE",
    )
    threats: str | Sequence[str] | None = option(
        "Attacks to train against, with commas between. They join the final table.",
        default=None,
        resume="resolved",
    )
    seconds: float | None = option(
        "A time for the training to fill. Epochs are stretched or cut.",
        default=None,
        flag=False,
        resume="free",
    )
