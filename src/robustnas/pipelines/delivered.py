"""A further model that a run delivers, with its figures."""

from dataclasses import dataclass
from pathlib import Path

from robustnas.pipelines.train import TrainResult


@dataclass(frozen=True)
class Delivered:
    """Accuracies on the run's test images. At a radius of 0, the robust one is the clean one."""

    model: Path
    clean: float | None
    robust: float | None
    clean_balanced: float | None
    robust_balanced: float | None

    @staticmethod
    def measured(trained: TrainResult, is_attacked: bool = True) -> "Delivered":
        found = trained.evaluation
        assert found is not None
        clean, balanced = found.accuracy["clean"], found.balanced.get("clean")
        if not is_attacked:
            return Delivered(trained.model, clean, clean, balanced, balanced)
        return Delivered(trained.model, clean, found.worst_case, balanced, found.worst_case_balanced)
