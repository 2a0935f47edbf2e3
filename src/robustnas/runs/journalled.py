"""The one resumable loop: compute the items that a journal lacks, and record each as it finishes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from robustnas.core.failures import Lost, MachineError, TracedCause, blames_machine
from robustnas.core.progress import log
from robustnas.runs.journal import Journal

Item = TypeVar("Item")
Value = TypeVar("Value")
Compute = Callable[[list[Item]], Iterable[tuple[int, Value | Lost]]]
"""Gives each item's index and value, in any order. A pool's `map` is one."""


class JournalledMap(Generic[Item, Value]):
    """Each value is a dataclass of the type `kind`, and is one record of the journal. The hooks are optional.

    A candidate's own failure is final. A machine's is recorded too, but is tried again by the next
    map over the same journal, and `unmeasured` counts those that remain.
    """

    def __init__(
        self, journal: Journal | None, kind: type[Value], key_of: Callable[[Value], Hashable]
    ) -> None:
        """`key_of` gives the key of a value's item, or None to skip it. `journal` may be None."""
        self.known: dict[Hashable, Value] = {}
        self._journal = journal
        self._asked: set[Hashable] = set()
        self._tried: set[Hashable] = set()
        self._shown_tracebacks: set[str] = set()
        if journal is not None:
            journal.set_aside(only_stale=True)
            for value in journal.read(kind):
                if (key := key_of(value)) is not None:
                    self._learn(key, value)

    def key(self, item: Item) -> Hashable:
        return item

    def failures(self, value: Value) -> Iterable[str | None]:
        """The causes of whatever failed in `value`."""
        return [getattr(value, "failure", None)]

    def failed(self, item: Item, cause: str) -> Value:
        """The value that stands for an item whose worker was lost."""
        raise MachineError(f"The work stopped because {cause}. Repeat the command to resume it.")

    def remaining(self, item: Item, known: Value) -> Item | None:
        """The part of `item` that is still to be computed, given what the journal has for its key."""
        return item if any(map(blames_machine, self.failures(known))) else None

    def merge(self, earlier: Value, later: Value) -> Value:
        """The value of a key that was recorded twice."""
        return later

    def weight(self, item: Item) -> int:
        """How far `item` advances a progress bar."""
        return 1

    def missing(self, items: Iterable[Item]) -> list[Item]:
        """What `map` would compute: one item a key, cut down to its remaining part."""
        wanted: dict[Hashable, Item] = {}
        for item in items:
            key = self.key(item)
            if key not in self.known:
                wanted[key] = item
            elif key not in self._tried and (rest := self.remaining(item, self.known[key])) is not None:
                wanted[key] = rest
        return list(wanted.values())

    def done(self, items: Sequence[Item]) -> int:
        """The weight of the items that need no computing, at which a progress bar starts."""
        return sum(map(self.weight, items)) - sum(map(self.weight, self.missing(items)))

    def map(
        self,
        items: Sequence[Item],
        compute: Compute[Item, Value],
        advance: Callable[[int], None] | None = None,
    ) -> list[Value]:
        """A value for each item, in order. `advance` is given the weight of each one that is computed."""
        missing = self.missing(items)
        for index, answer in compute(missing) if missing else ():
            item = missing[index]
            self._record(item, self.failed(item, answer.cause) if isinstance(answer, Lost) else answer)
            if advance is not None:
                advance(self.weight(item))
        keys = [self.key(item) for item in items]
        self._asked.update(keys)
        return [self.known[key] for key in keys]

    @property
    def unmeasured(self) -> int:
        """How many of the keys asked for so far lack a figure because the machine failed."""
        return sum(any(map(blames_machine, self.failures(self.known[key]))) for key in self._asked)

    def _record(self, item: Item, value: Value) -> None:
        traced = [cause for cause in self.failures(value) if isinstance(cause, TracedCause)]
        for cause in traced:
            self._show_once(cause)
        if self._journal is not None:
            self._journal.append(value, "".join(cause.traceback for cause in traced))
        self._tried.add(self.key(item))
        self._learn(self.key(item), value)

    def _show_once(self, cause: TracedCause) -> None:
        """One faulty line may fail thousands of candidates, each with its own message."""
        place = cause.rpartition("(")[2]
        if place not in self._shown_tracebacks:
            self._shown_tracebacks.add(place)
            log.warning("A candidate failed in code from outside robustnas.\n%s", cause.traceback.rstrip())

    def _learn(self, key: Hashable, value: Value) -> None:
        self.known[key] = self.merge(self.known[key], value) if key in self.known else value


def in_turn(function: Callable[[Item], Value]) -> Compute[Item, Value]:
    """Computes items one after another, in this process."""

    def compute(items: list[Item]) -> Iterator[tuple[int, Value]]:
        return enumerate(map(function, items))

    return compute
