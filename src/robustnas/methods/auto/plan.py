"""What `auto` will do: which networks, for how many images, and for how long."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from robustnas.runs.journal import Journal

Stored = TypeVar("Stored")
CURVE_IMAGES = 256


@dataclass(frozen=True)
class Entrant:
    name: str
    arch: str
    params: int
    macs: int
    resolution: tuple[int, int]
    """The height and width that its first stage works at."""
    images_a_second: float | None
    race_images: int
    images: int
    """Of the final training, if it wins."""


@dataclass(frozen=True)
class Plan:
    minutes: float | None
    """None if the work is fixed. Then there are no speeds and no seconds."""
    device: str
    threads: int
    sizing: str
    """What settled the network's size."""
    entrants: list[Entrant]
    """The first is the one to beat."""
    race_seconds: float | None
    """The most for each entrant."""
    training_seconds: float | None
    test_images: int
    warnings: list[str]
    curve_images: int = CURVE_IMAGES
    """The most test images for the curve of accuracy against ε."""

    def seconds_to_race(self, entrant: Entrant) -> float | None:
        """One that is faster than the first needs less time for as many images."""
        first, own = self.entrants[0].images_a_second, entrant.images_a_second
        return self.race_seconds * min(1.0, first / own) if self.race_seconds and first and own else None

    def lines(self, train_images: int) -> Iterator[str]:
        first = self.entrants[0]
        if self.minutes is None:
            yield "Plan: a fixed amount of work. Give --minutes to set the time."
        else:
            threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
            speed = f"{first.images_a_second:,.0f} images a second on {self.device}"
            yield f"Plan for {self.minutes:g} min, at the measured {speed} with {threads}:"
        height, width = first.resolution
        yield f"  Network  {first.params:,} parameters, working at {height}×{width}. {self.sizing}"
        if len(self.entrants) > 1:
            names = ", ".join(entrant.name for entrant in self.entrants)
            each = f"up to {self.race_seconds:.1f} s each" if self.race_seconds else "a short trial each"
            yield f"  Race     {names}: {each}. The winner keeps its weights."
        passes = f"{first.images:,} images, {first.images / train_images:.3g} passes over the training set"
        yield f"  Train    {passes}" + (
            f", in {self.training_seconds:.0f} s" if self.training_seconds else ""
        )
        yield f"  Attack   {self.test_images:,} test images"


def remembered(folder: Path, name: str, kind: type[Stored], make: Callable[[], Stored]) -> Stored:
    """What `make` returned the first time. It depends on timings, which a resume must not take again."""
    journal = Journal(folder, f"{name}.jsonl")
    for number, record in journal.numbered_records():
        try:
            return TypeAdapter(kind).validate_python(record)
        except ValueError:
            raise journal.damaged(number) from None
    made = make()
    journal.append(made)
    return made
