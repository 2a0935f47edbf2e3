"""One candidate trained with one seed and attacked, and the journal of those that are done."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import torch

from robustnas.attacks.base import Attack
from robustnas.core.failures import Lost, blames_machine, failure_cause
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.notices import collecting
from robustnas.core.progress import progress
from robustnas.data.dataset import Split
from robustnas.execution.resources import Resources
from robustnas.pipelines.train import Job
from robustnas.runs.folder import CHECKPOINT, MODEL
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap
from robustnas.training.ranks import Ranks

_FIGURES = ("accuracy", "intervals", "balanced", "worst_case", "worst_case_interval", "threat")


class Pairing(NamedTuple):
    place: int
    """The candidate's, from 0."""
    seed: int


@dataclass(frozen=True)
class SeedResult:
    seed: int
    model: str | None = None
    accuracy: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    """95% Wilson intervals, over the test images."""
    balanced: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    worst_case: float | None = None
    """The robust accuracy."""
    worst_case_interval: list[float] | None = None
    threat: str = ""
    sha256: str | None = None
    """Of the model file that these figures belong to."""


@dataclass(frozen=True)
class _Record:
    place: int
    row: SeedResult


@dataclass(frozen=True)
class Comparison:
    """Runs a pairing anywhere. The model comes back as bytes, since the disks may differ."""

    jobs: Sequence[tuple[str, Job]]
    test: Split
    attacks: Mapping[str, Attack]

    def portable(self) -> "Comparison":
        trainer = self.jobs[0][1].trainer.portable()
        jobs = [(name, replace(job, trainer=trainer)) for name, job in self.jobs]
        return replace(self, jobs=jobs, test=self.test.in_memory())

    def __call__(self, item: tuple[Pairing, Path | None], device: torch.device) -> tuple[SeedResult, bytes]:
        (place, seed), checkpoint = item
        name, job = self.jobs[place]
        job, label = (
            replace(job, trainer=replace(job.trainer, seed=seed)),
            f"Training {name[:30]}, seed {seed}",
        )
        try:
            with tempfile.TemporaryDirectory() as scratch, collecting(forward=False) as notices:
                path = Path(scratch) / MODEL
                trained = job.complete(self.test, self.attacks, Ranks(device), path, checkpoint, label=label)
                content = path.read_bytes()
        except OSError:
            raise
        except Exception as error:
            return SeedResult(seed, failure=failure_cause(error)), b""
        assert trained.evaluation is not None
        figures = {key: jsonable(getattr(trained.evaluation, key)) for key in _FIGURES}
        warnings = [*notices.warnings, *trained.evaluation.notes]
        return SeedResult(
            seed, warnings=warnings, sha256=hashlib.sha256(content).hexdigest(), **figures
        ), content


class Trials(JournalledMap[Pairing, _Record]):
    def __init__(self, folder: Path, first_seed: int) -> None:
        super().__init__(Journal(folder), _Record, lambda record: Pairing(record.place, record.row.seed))
        self._folder, self._first_seed = folder, first_seed

    def home(self, pairing: Pairing) -> Path:
        suffix = "" if pairing.seed == self._first_seed else f"-seed-{pairing.seed}"
        return self._folder / f"model-{pairing.place + 1}{suffix}"

    def run(
        self, comparison: Comparison, pairings: list[Pairing], resources: Resources
    ) -> dict[Pairing, SeedResult]:
        def compute(missing: list[Pairing]) -> Iterator[tuple[int, _Record | Lost]]:
            items = [(each, None if resources.ray else self.home(each) / CHECKPOINT) for each in missing]
            # The pool is sized for every pairing, not for the missing ones. Otherwise a resume would give
            # each more threads, whose sums round differently.
            task = comparison.portable() if resources.ray else comparison
            with resources.pool(task, len(pairings), wide=True) as pool:
                for index, answer in pool.map(items):
                    if isinstance(answer, Lost):
                        yield index, answer
                        continue
                    row, content = answer
                    if content:
                        write_atomically(self.home(missing[index]) / MODEL, content)
                    yield index, _Record(missing[index].place, row)

        with progress("Comparing", len(pairings), self.done(pairings)) as advance:
            records = self.map(pairings, compute, advance)
        return {
            pairing: replace(
                record.row, model=None if record.row.failure else str(self.home(pairing) / MODEL)
            )
            for pairing, record in zip(pairings, records, strict=True)
        }

    def failures(self, value: _Record) -> list[str | None]:
        return [value.row.failure]

    def failed(self, item: Pairing, cause: str) -> _Record:
        return _Record(item.place, SeedResult(item.seed, failure=cause))

    def remaining(self, item: Pairing, known: _Record) -> Pairing | None:
        """A pairing is also run again if its model is no longer the one that was measured."""
        if known.row.failure:
            return item if blames_machine(known.row.failure) else None
        path = self.home(item) / MODEL
        if not (path.is_file() and known.row.accuracy):
            return item
        with path.open("rb") as file:
            return (
                None if known.row.sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest()) else item
            )
