"""One entrant trained with one seed and attacked, and the journal of those that are done."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from robustnas.attacks.base import Attack
from robustnas.core.failures import Lost, blames_machine, failure_cause
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.progress import progress
from robustnas.data.dataset import Split
from robustnas.evaluation.streaming import evaluate_split
from robustnas.execution.resources import Resources
from robustnas.models.trainable import Trainable
from robustnas.runs.folder import CHECKPOINT, MODEL
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, check_types
from robustnas.training.fitting import Fitter
from robustnas.training.ranks import Ranks


class Pairing(NamedTuple):
    entrant: int
    seed: int


@dataclass(frozen=True)
class Trial:
    seed: int
    model: str | None = None
    accuracy: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    """95% Wilson intervals, over the test images."""
    balanced: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    sha256: str | None = None
    """Of the model file that these figures belong to."""


@dataclass(frozen=True)
class Contest:
    """Runs a trial anywhere. The model comes back as bytes, since the disks may differ."""

    entrants: Sequence[tuple[str, Trainable]]
    fitter: Fitter
    test: Split
    attacks: Mapping[str, Attack]

    def portable(self) -> "Contest":
        return replace(self, fitter=self.fitter.portable(), test=self.test.in_memory())

    def __call__(self, item: tuple[Pairing, Path | None], device: torch.device) -> tuple[Trial, bytes]:
        (number, seed), checkpoint = item
        (name, entrant), fitter = self.entrants[number], replace(self.fitter, seed=seed)
        try:
            module = entrant.fresh(seed, auxiliary=fitter.recipe.auxiliary > 0)
            label = f"Training {name[:30]}, seed {seed}"
            history = fitter.fit_module(module, Ranks(device), checkpoint, label, origin=entrant.identity())
            result = evaluate_split(
                module, self.test, self.attacks, device, seed, classes=entrant.card.classes, trained_here=True
            )
            content = entrant.model_bytes(module, eps=fitter.recipe.eps)
        except OSError:
            raise
        except Exception as error:
            return Trial(seed, failure=failure_cause(error)), b""
        warnings = [*history.warnings, *result.warnings, *result.notes]
        trial = Trial(seed, None, result.accuracy, jsonable(result.intervals), result.balanced, warnings)
        return replace(trial, sha256=hashlib.sha256(content).hexdigest()), content


class Trials(JournalledMap[Pairing, Trial]):
    def __init__(self, folder: Path, first_seed: int) -> None:
        self._folder, self._first_seed = folder, first_seed
        super().__init__(Journal(folder))

    def home(self, pairing: Pairing) -> Path:
        suffix = "" if pairing.seed == self._first_seed else f"-seed-{pairing.seed}"
        return self._folder / f"model-{pairing.entrant + 1}{suffix}"

    def run(self, contest: Contest, pairings: list[Pairing], resources: Resources) -> dict[Pairing, Trial]:
        def compute(missing: list[Pairing]) -> Iterator[tuple[int, Trial | Lost]]:
            items = [(each, None if resources.ray else self.home(each) / CHECKPOINT) for each in missing]
            # The pool is sized for every trial, not for the missing ones. Otherwise a resume would give
            # each more threads, whose sums round differently.
            task = contest.portable() if resources.ray else contest
            with resources.pool(task, len(pairings), wide=True) as pool:
                for index, answer in pool.map(items):
                    if isinstance(answer, Lost):
                        yield index, answer
                        continue
                    trial, content = answer
                    if content:
                        write_atomically(self.home(missing[index]) / MODEL, content)
                    yield index, trial

        with progress("Comparing", len(pairings), self.done(pairings)) as advance:
            trials = self.map(pairings, compute, advance)
        return {
            pairing: replace(trial, model=None if trial.failure else str(self.home(pairing) / MODEL))
            for pairing, trial in zip(pairings, trials, strict=True)
        }

    def write(self, item: Pairing, value: Trial) -> Mapping[str, Any]:
        return {"place": item.entrant, "row": value}

    def read(self, record: dict[str, Any]) -> tuple[Pairing, Trial]:
        """Release 0.1 had one seed, and wrote the entrant's name and size too."""
        row = {"seed": self._first_seed} | record["row"]
        known = {each.name: row[each.name] for each in fields(Trial) if each.name in row}
        trial = Trial(**check_types(Trial, known))
        if not (trial.accuracy or trial.failure):
            raise ValueError("neither figures nor a failure")
        return Pairing(int(record["place"]), trial.seed), trial

    def failures(self, value: Trial) -> list[str | None]:
        return [value.failure]

    def failed(self, item: Pairing, cause: str) -> Trial:
        return Trial(item.seed, failure=cause)

    def remaining(self, item: Pairing, known: Trial) -> Pairing | None:
        """A trial is also run again if its model is no longer the one that was measured."""
        if known.failure:
            return item if blames_machine(known.failure) else None
        path = self.home(item) / MODEL
        if not path.is_file():
            return item
        with path.open("rb") as file:
            return None if known.sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest()) else item
