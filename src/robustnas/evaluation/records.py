"""An evaluation's journal: which image survived which attack, tied to what was measured."""

from collections.abc import Mapping
from dataclasses import replace

from robustnas.attacks.base import Attack
from robustnas.evaluation.loop import Measured
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap


class BatchRecords(JournalledMap[int, Measured]):
    """From a batch's first image to its figures. An added attack gets records of its own.

    `basis` is a digest of the weights, the images and the seed. Records with another are skipped.
    """

    def __init__(
        self, journal: Journal | None, basis: str, attacks: Mapping[str, Attack], total: int
    ) -> None:
        self._basis, self._attacks, self._total = basis, attacks, total
        self.size = total
        super().__init__(
            journal, Measured, lambda batch: batch.start if batch.basis in (basis, None) else None
        )

    def cut(self, size: int | None, default: int) -> list[int]:
        """The batches' starts. Unless `size` is given, they stay as they were, also on another device."""
        self.size = size or (len(self.known[0].clean) if 0 in self.known else default)
        starts = list(range(0, self._total, self.size))
        fitting = [s for s in starts if s in self.known and len(self.known[s].clean) == self.weight(s)]
        self.known = {start: self.known[start] for start in fitting}
        return starts

    def remaining(self, item: int, known: Measured) -> int | None:
        return None if known.predicted and self._attacks.keys() <= known.verdicts.keys() else item

    def merge(self, earlier: Measured, later: Measured) -> Measured:
        if earlier.clean != later.clean:
            return later
        return replace(later, verdicts=earlier.verdicts | later.verdicts)

    def weight(self, item: int) -> int:
        return min(self.size, self._total - item)
