import json
import pickle
from dataclasses import dataclass

import pytest
import torch

from robustnas import MeasurementError, UsageError
from robustnas.core.failures import Lost, blames_machine, failure_cause
from robustnas.runs.folder import open_run
from robustnas.runs.journal import Journal
from robustnas.runs.journalled import JournalledMap, in_turn


@dataclass
class Square:
    n: int
    value: float | None = None
    failure: str | None = None


class Squares(JournalledMap):
    def __init__(self, journal):
        super().__init__(journal, Square, lambda square: square.n)

    def failed(self, item, cause):
        return Square(item, failure=cause)


def squares(journal, items, faults=None):
    """The values, the items that had to be computed, and how many the machine left unmeasured."""
    computed = []

    def square(n):
        computed.append(n)
        fault = (faults or {}).get(n)
        if isinstance(fault, Exception):
            return Square(n, failure=failure_cause(fault))
        return fault or Square(n, n * n)

    results = Squares(journal)
    results.map(items, in_turn(square))
    return [found.value for found in results.map(items, in_turn(square))], computed, results.unmeasured


def test_only_what_is_missing_is_computed_once(tmp_path):
    assert squares(Journal(tmp_path), [3, 2, 3]) == ([9, 4, 9], [3, 2], 0)
    assert squares(Journal(tmp_path), [2, 4, 3]) == ([4, 16, 9], [4], 0)


def test_a_machines_failure_is_tried_again_and_a_candidates_is_not(tmp_path):
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(2**60, dtype=torch.uint8)
    faults = {
        1: MeasurementError("the score is nan"),
        2: too_large.value,
        3: Lost("its worker died 3 times, last with status -9"),
        4: RuntimeError("CUDA error: an illegal memory access was encountered"),
        5: RuntimeError("mat1 and mat2 shapes cannot be multiplied"),
    }
    items = [1, 2, 3, 4, 5, 6]
    assert squares(Journal(tmp_path), items, faults) == ([None] * 5 + [36], items, 3)
    assert squares(Journal(tmp_path), items) == ([None, 4, 9, 16, None, 36], [2, 3, 4], 0)
    assert squares(Journal(tmp_path), items)[1] == []


@pytest.mark.parametrize(
    "cause",
    [
        "MemoryError: MemoryError",
        "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "AcceleratorError: CUDA error: unspecified launch failure",
        "RuntimeError: MPS backend out of memory (MPS allocated: 9 GB)",
        "its worker was lost on every attempt: the node died",
    ],
)
def test_a_machines_failure_is_known_by_its_text(tmp_path, cause):
    for record in (Square(2, failure=cause), Square(3, 9)):
        Journal(tmp_path).append(record)
    assert squares(Journal(tmp_path), [2, 3]) == ([4, 9], [2], 0)


@pytest.mark.parametrize("record", [{"n": 3, "value": "x"}, {"value": 9}])
def test_a_malformed_record_is_refused_by_its_line(tmp_path, record):
    for each in (Square(2, 4), record):
        Journal(tmp_path).append(each)
    with pytest.raises(UsageError, match=r"journal\.jsonl, line 2, is damaged"):
        Squares(Journal(tmp_path))


def test_a_changed_digit_and_another_runs_journal_are_refused(tmp_path):
    for seed in (0, 1):
        with open_run(tmp_path / str(seed), "score", {"seed": seed}) as folder:
            squares(Journal(folder.path), [5])
    path = tmp_path / "0/journal.jsonl"
    for content, cause in (
        (path.read_text().replace('"value": 25', '"value": 26'), "line 1, is damaged"),
        ((tmp_path / "1/journal.jsonl").read_text(), "another run"),
        ('{"n": 5, "value": 26}\n', "line 1, is damaged"),
    ):
        path.write_text(content)
        with pytest.raises(UsageError, match=cause):
            Squares(Journal(path.parent))


def test_figures_of_other_weights_are_set_aside(tmp_path):
    squares(Journal(tmp_path, source="first"), [2])
    assert squares(Journal(tmp_path, source="first"), [2])[1] == []
    assert squares(Journal(tmp_path, source="second"), [2])[1] == [2]
    assert len(list(Journal(tmp_path).read(Square))) == 1
    assert json.loads((tmp_path / "journal.jsonl.stale").read_text())["source"] == "first"


def test_a_plug_ins_traceback_is_kept_and_shown_once(tmp_path, monkeypatch):
    def plug_in(n):
        try:
            return {}[n]
        except KeyError as error:
            return Square(n, failure=pickle.loads(pickle.dumps(failure_cause(error))))

    shown = []
    monkeypatch.setattr("robustnas.runs.journalled.log.warning", lambda text, trace: shown.append(trace))
    first, _ = Squares(Journal(tmp_path)).map([1, 2], in_turn(plug_in))
    assert first.failure.startswith("KeyError: 1 (test_journalled.py, line ")
    assert not blames_machine(first.failure)
    assert len(shown) == 1 and "return {}[n]" in shown[0]
    assert (tmp_path / "journal.jsonl").read_text().count("return {}[n]") == 2
