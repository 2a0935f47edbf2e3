"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.core import limits
from robustnas.options.base import Options, option

if TYPE_CHECKING:
    from robustnas.core.callbacks import Callback
    from robustnas.core.registry import Spec
    from robustnas.data.loading import Data
    from robustnas.training.recipes import Recipe

DEFAULT_DATA = "fashion-mini"
DATA, SIZE, LIMITS, MACHINE = "Data", "Network size", "Limits on the final network", "Machine"
FOREIGN = "Other people's models"

ARCHS_HELP = "Architectures' texts, published names or search folders."
ATTACKS_HELP = "Attacks with commas between, such as clean,pgd-linf:eps=4/255."
MODEL_HELP = "A run folder, a .safetensors or .pt2 file, file.py:factory, or an ARCH with --weights."
PROXIES_HELP = "Proxies with commas between, such as zcp,naswot:batch=32."


class Output(Options):
    out: str | Path | None = option(
        "Folder for the results. Repeat the command to resume it.", default=None, resume="free", metavar="DIR"
    )


class Seed(Options):
    seed: int = option("Seed of everything random.", default=0, resume="always")


class Machine(Options):
    device: str | None = option(
        "cpu, cuda, cuda:N or mps.", default=None, resume="free", shown_default="the best", panel=MACHINE
    )
    workers: int | None = option(
        "Processes; threads, for work on one model.",
        default=None,
        resume="free",
        between=(1, limits.WORKERS),
        shown_default="to suit the machine",
        panel=MACHINE,
    )


class Cluster(Machine):
    ray: str | None = option(
        "Spread candidates over a Ray cluster.", default=None, resume="free", metavar="ADDRESS", panel=MACHINE
    )


class Watching(Options):
    callbacks: Callback | Sequence[Callback] = option(
        "Functions that are given an Event after each epoch and each candidate.",
        default=(),
        resume="free",
        flag=False,
    )
    tensorboard: str | Path | None = option(
        "Log each epoch and candidate there, for TensorBoard.", default=None, resume="free", metavar="DIR"
    )

    @contextmanager
    def in_force(self) -> Iterator[None]:
        from robustnas.core.callbacks import TensorBoard, watching

        with ExitStack() as stack:
            stack.enter_context(super().in_force())
            if self.tensorboard is not None:  # first, since a user's callback may stop the job
                logger = stack.enter_context(closing(TensorBoard(self.tensorboard)))
                stack.enter_context(watching([logger]))
            callbacks = [self.callbacks] if callable(self.callbacks) else self.callbacks
            stack.enter_context(watching(callbacks or ()))
            yield


class DataSource(Options):
    data: Data = option(
        "A data set's name, an image folder, a label file, arrays, Parquet or an archive.",
        default=DEFAULT_DATA,
        resume="resolved",
        panel=DATA,
    )
    image_size: int | str | None = option(
        "Resize to SIDE or HEIGHTxWIDTH.", default=None, resume="resolved", panel=DATA
    )


class ImageCount(Options):
    images: int | None = option(
        "Use only the first N test images.",
        default=None,
        resume="resolved",
        between=(1, limits.IMAGES),
        panel=DATA,
    )


class NetworkSize(Options):
    cells: int | None = option(
        "Cells; for NAS-Bench-201, cells a stage.", default=None, resume="resolved", panel=SIZE
    )
    channels: int | None = option("Width of the first cell.", default=None, resume="resolved", panel=SIZE)


class Limits(Options):
    max_params: int | None = option("Most parameters.", default=None, resume="resolved", panel=LIMITS)
    max_macs: int | None = option(
        "Most multiply-accumulates an image.", default=None, resume="resolved", panel=LIMITS
    )
    max_latency_ms: float | None = option(
        "Most milliseconds an image on this device.", default=None, resume="resolved", panel=LIMITS
    )
    skips: int | None = option(
        "Exactly N skips in the normal cell.", default=None, resume="resolved", panel=LIMITS
    )


class Searching(Options):
    preset: str = option("quick, standard or paper.", default="quick", resume="resolved")
    space: Spec | None = option(
        "A search space, such as darts, nb201 or wrn, with any :key=value settings.",
        default=None,
        resume="resolved",
    )
    strategy: Spec | None = option(
        "random, evolution, reinforce, nsga2, bayes or es-crna-me, with any :key=value settings.",
        default=None,
        resume="resolved",
    )
    proxy: Spec | None = option("The proxy that ranks candidates.", default=None, resume="resolved")
    budget: int | None = option(
        "Distinct architectures to measure at the highest fidelity.",
        default=None,
        resume="resolved",
        between=(1, limits.BUDGET),
        shown_default="the preset's",
    )


class Training(Options):
    recipe: str | Path | Recipe | None = option(
        "A recipe's name, with any :key=value settings, or a TOML file.", default=None, resume="resolved"
    )
    epochs: int | None = option("Epochs of training.", default=None, resume="resolved")


class Radius(Options):
    eps: float | str | None = option(
        "The l∞ radius of training and of the final attack, such as 8/255.", default=None, resume="resolved"
    )


class AttackSuite(Options):
    suite: str | None = option(
        "A named list of attacks, such as quick, whitebox or comprehensive.", default=None, resume="resolved"
    )


class AttackList(AttackSuite):
    attacks: str | Sequence[str] | None = option(ATTACKS_HELP, default=None, resume="resolved")


class EveryCommand(Options):
    """The flags that the command line adds to each command."""

    config: str | None = option(
        "A TOML file of this command's flags. A flag that is typed overrules it.",
        default=None,
        metavar="FILE",
    )
    plugin: Sequence[str] | None = option(
        "A Python file with your own proxies, spaces, attacks, strategies or evaluators. It is run as code.",
        default=None,
        kind=list[str],
        metavar="FILE.py",
    )
    as_json: bool = option("Print one JSON object on standard output.", default=False, flag="--json")
