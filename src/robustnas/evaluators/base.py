"""What an evaluator is: the settings of one way to measure candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field

from robustnas.core import limits
from robustnas.core.errors import UsageError, as_number, format_list
from robustnas.core.isolation import seeded
from robustnas.core.records import Outcome, Request
from robustnas.core.registry import Registry
from robustnas.core.seeds import derive_seed
from robustnas.core.settings import Settings
from robustnas.data.dataset import Dataset, Split
from robustnas.evaluators.measurer import Measurer
from robustnas.networks.network import Network
from robustnas.presets import Preset, at_most
from robustnas.spaces.base import Skeleton, Space
from robustnas.spaces.catalogue import arch_key, build_network
from robustnas.strategies.domain import Constraints

Images = Annotated[int, Field(ge=1, le=limits.IMAGES)]


@dataclass(frozen=True)
class Trial:
    """One candidate, with what an evaluator may use to measure it. It holds no test images."""

    arch: str
    skeleton: Skeleton
    train: Split
    validation: Split
    device: torch.device
    seed: int
    """Derived from the search's seed and the architecture. The global generators are seeded with it."""

    def build(self) -> Network:
        """A freshly initialised network of the final size, on `device`."""
        return build_network(self.arch, self.skeleton, self.seed).to(self.device)


@dataclass(frozen=True)
class Context:
    """The search that an evaluator is set up for."""

    space: Space
    space_name: str
    skeleton: Skeleton
    """The size of the final network."""
    dataset: Dataset
    preset: Preset
    seed: int
    portable: bool = False
    """Whether candidates are measured on machines that cannot see this one's disk."""
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def trial_skeleton(self) -> Skeleton:
        """The preset's smaller size, for networks that are trained only to be compared."""
        return at_most(self.skeleton, self.preset.trial_sizes.get(self.space_name, (None, None)))


@dataclass(frozen=True)
class Setup:
    settings: dict[str, object]
    """What the run folder is tied to."""
    make: Callable[[Path, torch.device], Measurer]
    """Given the run folder, because it may have to train a supernet there first."""
    members: list[str] | None = None
    """The only architectures that can be measured, if not the whole space."""


class Evaluator(Settings):
    """A way to measure candidates. Its fields are its settings, and `measure` is all that it needs.

    Example:
        >>> @robustnas.register_evaluator("light")
        ... class Light(robustnas.Evaluator):
        ...     most: int = 100_000
        ...     def measure(self, trial):
        ...         return -abs(trial.build().graph.params - self.most)
    """

    is_proxy: ClassVar[bool] = False
    """Whether --proxy is what it measures. For any other evaluator, --proxy is a warm start."""

    def measure(self, trial: Trial) -> float | Mapping[str, float]:
        """Measure one candidate. An exception, or a score that is not finite, is that candidate's failure.

        Args:
            trial: The architecture, the images and the device.

        Returns:
            A score, where higher is better, or a dict of metrics that has the key "score".
        """
        raise UsageError(f"The evaluator {type(self).__name__} needs a method measure(self, trial).")

    def setup(self, context: Context) -> Setup:
        """Built-in evaluators override this, for bounds, low fidelity and work that candidates share."""
        return Setup({"settings": self}, lambda folder, device: _TrialMeasurer(self, context))

    def default_budget(self, preset: Preset) -> int:
        return preset.measured_budget

    def known_archs(self) -> list[str]:
        """The architectures of a benchmark, which settle the default space and the network size."""
        return []

    def adapted(self, dataset: Dataset) -> Dataset:
        """`dataset`, split as this evaluator needs it."""
        return dataset


class ResizingEvaluator(Evaluator):
    """An evaluator that may measure smaller networks than the final one."""

    search_cells: int | None = None
    search_channels: int | None = None

    def resized(self, default: Skeleton) -> Skeleton:
        cells = default.cells if self.search_cells is None else self.search_cells
        channels = default.channels if self.search_channels is None else self.search_channels
        return replace(default, cells=cells, channels=channels)


class _TrialMeasurer(Measurer):
    builds_networks = False
    runs_here = True

    def __init__(self, evaluator: Evaluator, context: Context) -> None:
        self.skeleton, self._evaluator, self._seed = context.skeleton, evaluator, context.seed
        self._train, self._validation = context.dataset.train, context.dataset.validation
        if context.portable:
            self._train, self._validation = self._train.in_memory(), self._validation.in_memory()

    def measure(self, request: Request, device: torch.device) -> Outcome:
        seed = derive_seed(self._seed, arch_key(request.arch))
        trial = Trial(request.arch, self.skeleton, self._train, self._validation, device, seed)
        with seeded(seed, device):
            answer = self._evaluator.measure(trial)
        if not isinstance(answer, Mapping):
            return Outcome(request.arch, score=as_number(answer, "The evaluator's score"))
        if "score" not in answer:
            raise UsageError(
                f"The evaluator returned {format_list(answer) or 'nothing'}, but no 'score'. Add it."
            )
        metrics = {str(name): as_number(value, f"The metric {name!r}") for name, value in answer.items()}
        return Outcome(request.arch, score=metrics.pop("score"), metrics=metrics)


EVALUATORS: Registry[Evaluator] = Registry("evaluator", "robustnas.evaluators")


@EVALUATORS.wraps_functions
class FunctionEvaluator(Evaluator):
    """Calls `function(arch)`, which returns what `Evaluator.measure` does."""

    function: Callable[[str], Any]

    def measure(self, trial: Trial) -> float | Mapping[str, float]:
        answer: float | Mapping[str, float] = self.function(trial.arch)
        return answer
