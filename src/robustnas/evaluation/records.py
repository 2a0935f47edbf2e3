"""An evaluation's journal: which image survived which attack, tied to what was measured."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from robustnas.attacks.base import ATTACKS, Attack
from robustnas.attacks.evaluation import Survival
from robustnas.core.errors import UsageError
from robustnas.evaluation.measuring import Measured, Verdict, attack_key
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, check_types


class BatchRecords(JournalledMap[int, Measured]):
    """From a batch's first image to its figures. An added attack gets records of its own.

    `basis` is a digest of the weights, the images and the seed. Records with another are passed over.
    """

    def __init__(
        self, journal: Journal | None, basis: str, attacks: Mapping[str, Attack], total: int
    ) -> None:
        self._basis, self._attacks, self._total = basis, attacks, total
        self._keys = {attack_key(name, attack) for name, attack in attacks.items()}
        self.size = total
        super().__init__(journal)
        self.known.pop(None, None)

    def cut(self, size: int | None, default: int) -> list[int]:
        """The batches' starts. Unless `size` is given, they stay as they were, also on another device."""
        self.size = size or (len(self.known[0].clean) if 0 in self.known else default)
        starts = list(range(0, self._total, self.size))
        fitting = [s for s in starts if s in self.known and len(self.known[s].clean) == self.weight(s)]
        self.known = {start: self.known[start] for start in fitting}
        return starts

    def complete_old(self, clean_pass: Callable[[int], Measured]) -> None:
        """Records of release 0.1 lack predictions and a basis. A clean pass gives those, and checks them."""
        for start, old in list(self.known.items()):
            if not old.predicted:
                assert isinstance(start, int)
                self.known[start] = self.merge(old, clean_pass(start))

    def write(self, item: int, value: Measured) -> dict[str, Any]:
        return {"start": item, "basis": self._basis, **vars(value)}

    def read(self, record: dict[str, Any]) -> tuple[Hashable, Measured]:
        start = check_types(int, record.pop("start"))
        if "parts" in record:
            return start, self._from_parts([Survival(**check_types(Survival, p)) for p in record["parts"]])
        is_ours = record.pop("basis") == self._basis
        verdicts = {key: Verdict(**each) for key, each in check_types(Measured, record)["verdicts"].items()}
        return start if is_ours else None, Measured(**{**record, "verdicts": verdicts})

    def remaining(self, item: int, known: Measured) -> int | None:
        return None if self._keys <= known.verdicts.keys() else item

    def merge(self, earlier: Measured, later: Measured) -> Measured:
        if earlier.clean != later.clean:
            return later
        return replace(later, verdicts=earlier.verdicts | later.verdicts)

    def weight(self, item: int) -> int:
        return min(self.size, self._total - item)

    def _from_parts(self, parts: list[Survival]) -> Measured:
        """Release 0.1's record, in which an attack's name gave all its settings."""
        notes = [text for part in parts for text in part.notes]
        warnings = [text for part in parts for text in part.warnings]
        clean, verdicts = "".join(part.clean for part in parts), {}
        for name, attack in self._attacks.items():
            if name in parts[0].attacks and _is_named_by(attack, name):
                survived = "".join(part.attacks[name] for part in parts)
                if len(survived) != len(clean) or set(survived + clean) - {"0", "1"}:
                    raise ValueError(survived)
                verdicts[attack_key(name, attack)] = Verdict(survived, notes, warnings)
        return Measured(clean, [], [], 0, verdicts)


def _is_named_by(attack: Attack, name: str) -> bool:
    try:
        return attack_key(name, ATTACKS.create(name)) == attack_key(name, attack)
    except UsageError:
        return False
