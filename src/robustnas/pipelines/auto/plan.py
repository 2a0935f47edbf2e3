"""What `auto` will do: which networks, for how many images, and for how long."""

from collections.abc import Iterator
from dataclasses import dataclass

CURVE_IMAGES = 256


@dataclass(frozen=True)
class PlannedNetwork:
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
    entrants: list[PlannedNetwork]
    """The first is the one to beat."""
    race_seconds: float | None
    """The most for each candidate."""
    training_seconds: float | None
    test_images: int
    warnings: list[str]
    curve_images: int = CURVE_IMAGES
    """The most test images for the curve of accuracy against ε."""

    mirroring: str = ""
    """Whether training mirrors images, and why."""

    def seconds_to_race(self, entrant: PlannedNetwork) -> float | None:
        """One that is faster than the first needs less time for as many images."""
        first, own = self.entrants[0].images_a_second, entrant.images_a_second
        return self.race_seconds * min(1.0, first / own) if self.race_seconds and first and own else None

    def lines(self, train_images: int) -> Iterator[str]:
        first = self.entrants[0]
        if self.minutes is None:
            yield "Plan: a fixed amount of work. Give --minutes to set the time."
        else:
            threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
            speed = f"{first.images_a_second:,.0f} images per second on {self.device}"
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
        if self.mirroring:
            yield f"  Flip     {self.mirroring}"
        yield f"  Attack   {self.test_images:,} test images"
