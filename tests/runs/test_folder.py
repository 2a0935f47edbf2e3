import json
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from robustnas import UsageError
from robustnas.core.results import Result
from robustnas.runs.folder import RunFolder, open_run
from robustnas.runs.journal import Journal
from tests.support import snapshot


@dataclass(frozen=True)
class Scored(Result):
    score: float


def saved(folder):
    return folder.result()["score"]


def test_other_settings_are_refused_and_nothing_changes(tmp_path):
    with open_run(tmp_path, "search", {"seed": 0, "size": {"cells": 3}}) as folder:
        folder.save_result(Scored(float("nan")))
        assert saved(folder) is None
    before = snapshot(tmp_path)
    for kind, cells, cause in (
        ("search", 4, "size.cells is '3' there and '4' now"),
        ("train", 3, "results of `search`"),
    ):
        with (
            pytest.raises(UsageError, match=cause),
            open_run(tmp_path, kind, {"seed": 0, "size": {"cells": cells}}),
        ):
            pass
    assert snapshot(tmp_path) == before


def test_two_users_of_one_folder(tmp_path):
    with (
        open_run(tmp_path, "search", {}),
        pytest.raises(UsageError, match="Another process"),
        open_run(tmp_path, "search", {}),
    ):
        pass


def test_foreign_and_newer_folders_are_refused(tmp_path):
    (tmp_path / "model.safetensors").write_text("precious")
    with pytest.raises(UsageError, match="not a run folder"), open_run(tmp_path, "train", {}):
        pass
    (tmp_path / "run.json").write_text(json.dumps({"format": 99, "kind": "train", "settings": {}}))
    with pytest.raises(UsageError, match="newer release"), open_run(tmp_path, "train", {}):
        pass
    assert (tmp_path / "model.safetensors").read_text() == "precious"


def test_a_torn_last_line_is_dropped_but_other_damage_is_named(tmp_path):
    path = tmp_path / "journal.jsonl"
    Journal(tmp_path).append(Scored(1))
    line = path.read_text()
    path.write_text(line + line[:20])
    Journal(tmp_path).append(Scored(3))
    assert [each.score for each in Journal(tmp_path).read(Scored)] == [1, 3]
    path.write_text(f"{line}{line[:20]}\n{line}")
    with pytest.raises(UsageError, match="line 2"):
        list(Journal(tmp_path).read(Scored))


def test_a_result_that_was_changed_or_swapped_is_noticed(tmp_path):
    for seed in (0, 1):
        with open_run(tmp_path / str(seed), "search", {"seed": seed}) as folder:
            folder.save_result(Scored(0.25 + seed))
    path = tmp_path / "0/result.json"
    path.write_text('{ "score":0.25, "notes": [], "warnings": [] }\r\n')
    assert saved(RunFolder.read(path.parent)) == 0.25
    for content in ('{"score": 0.26}', (tmp_path / "1/result.json").read_text()):
        path.write_text(content)
        with pytest.raises(UsageError, match=r"result\.json is damaged, or belongs to another run"):
            RunFolder.read(path.parent).result()


@pytest.mark.parametrize(("file", "is_tied"), [("latency.jsonl", False), ("supernet.safetensors", True)])
def test_a_mistake_ties_the_folder_to_its_settings_only_after_work(tmp_path, file, is_tied):
    with pytest.raises(UsageError), open_run(tmp_path, "search", {"recipe": "first"}):
        (tmp_path / file).write_text("")
        raise UsageError("a mistake")
    refusal = pytest.raises(UsageError, match="recipe is 'first' there") if is_tied else nullcontext()
    with refusal, open_run(tmp_path, "search", {"recipe": "second"}):
        assert not (tmp_path / file).exists()


def test_a_stage_for_another_winner_is_kept_aside(tmp_path):
    for winner in ("first", "first", "second"):
        with open_run(tmp_path, "run", {}), open_run(tmp_path / "train", "train", {"arch": winner}) as stage:
            stage.save_result(Scored(len(winner)))
    assert saved(RunFolder.read(tmp_path).stage("train")) == len("second")
    assert [saved(RunFolder.read(path)) for path in tmp_path.glob("train.*")] == [len("first")]
    with pytest.raises(UsageError, match="arch is 'second' there"):
        open_run(tmp_path / "train", "train", {"arch": "third"}).__enter__()
