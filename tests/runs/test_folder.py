import json

import pytest

from robustnas import UsageError
from robustnas.runs.folder import open_run
from robustnas.runs.journal import Journal
from tests.support import snapshot


def test_other_settings_are_refused_and_nothing_changes(tmp_path):
    with open_run(tmp_path, "search", {"seed": 0, "size": {"cells": 3}}) as folder:
        folder.save_result({"score": float("nan")})
        assert folder.result() == {"score": None}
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
    path.write_text('{"n": 1}\n{"n": 2')
    Journal(tmp_path).append({"n": 3})
    assert list(Journal(tmp_path).records()) == [{"n": 1}, {"n": 3}]
    path.write_text('{"n": 1}\n{"n\n{"n": 3}\n')
    with pytest.raises(UsageError, match="line 2"):
        list(Journal(tmp_path).records())


def test_a_setting_added_by_a_later_release_is_no_conflict(tmp_path):
    with open_run(tmp_path, "search", {"strategy": ["bayes", {"batch": 1}]}):
        pass
    with open_run(tmp_path, "search", {"strategy": ["bayes", {"batch": 1, "new": 2}], "newer": 3}) as folder:
        assert folder.settings == {"strategy": ["bayes", {"batch": 1}]}
    with (
        pytest.raises(UsageError, match=r"strategy\.batch is '1' there"),
        open_run(tmp_path, "search", {"strategy": ["bayes", {"batch": 2}]}),
    ):
        pass
