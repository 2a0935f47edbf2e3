import importlib
import json
import sys

import pytest

from robustnas import UsageError
from robustnas.core.settings import Settings
from robustnas.runs.folder import open_run
from robustnas.runs.user_code import code_digest


class Tuning(Settings):
    batch: int = 1
    added: int = 2


def refusal(path, settings, **options):
    try:
        with open_run(path, "search", settings, **options):
            return None
    except UsageError as error:
        return str(error)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"minutes": None}, None),
        ({"data": {"train": "abc", "validation": "def"}}, None),
        ({"minutes": 5}, "minutes is not set there and '5' now"),
        ({"strategy": ["mine", Tuning(added=3)]}, "strategy.added is '2' there and '3' now"),
        ({"strategy": ["random", Tuning()]}, "strategy is 'mine' there and 'random' now"),
        ({"data": {"train": "abd"}}, "the images changed, or their labels (train)"),
        ({"eps": 4 / 255}, "eps is '8/255' there and '4/255' now"),
    ],
)
def test_a_setting_that_a_folder_lacks_must_be_at_its_default(tmp_path, change, cause):
    old = {"strategy": ["mine", {"batch": 1}], "data": {"train": "abc"}, "eps": 8 / 255}
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "kind": "search", "settings": old}))
    message = refusal(tmp_path, old | {"strategy": ["mine", Tuning()]} | change)
    assert message is None if cause is None else cause in message


def test_a_list_may_grow_but_not_change_or_shrink(tmp_path):
    def repeat(**proxies):
        return refusal(tmp_path, {"proxies": list(proxies.items())}, growing=["proxies"])

    assert repeat(a=Tuning()) is None
    assert repeat(b=Tuning(), a=Tuning()) is None
    assert "proxies.b.batch is '1' there and '4' now" in repeat(a=Tuning(), b=Tuning(batch=4))
    assert "proxies is 'b, a' there and 'a' now" in repeat(a=Tuning())


PLUG_IN = """
import functools
import helper_of_plug_in
from robustnas.core.settings import Settings

SCALE = 2
WEIGHTS = {"depth": 3}
seen = []
calls = 0

@functools.cache
def shifted(x, by=4):
    return x + by

class Mine(Settings):
    def measure(self, x):
        global calls
        calls += 1
        seen.append(x)
        return SCALE * WEIGHTS["depth"] * shifted(x) * helper_of_plug_in.f(x) * self.sign()

    @staticmethod
    def sign():
        return -1

unrelated = 6
"""
HELPER = "def f(x):\n    return x**5\n"


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("SCALE = 2", "SCALE = 20", True),
        ('"depth": 3', '"depth": 30', True),
        ("by=4", "by=40", True),
        ("x + by", "x  - by", True),
        ("x**5", "x**50", True),
        ("return -1", "return 1", True),
        ("unrelated = 6", "unrelated = 60", False),
        ("        global calls", "        # A comment\n\n        global calls", False),
    ],
)
def test_an_edited_plug_in_is_refused(tmp_path, monkeypatch, old, new, matters):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    messages = []
    for edit in (old, new):
        for name, text in (("helper_of_plug_in", HELPER), ("edited_plug_in", PLUG_IN)):
            (tmp_path / f"{name}.py").write_text(text.replace(old, edit))
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        proxy = importlib.import_module("edited_plug_in").Mine()
        for _ in range(2):
            messages.append(refusal(tmp_path / "out", {"proxies": [("mine", proxy)]}))
            proxy.measure(1)
    assert messages[:2] == [None, None]
    assert "the code of proxies.mine has changed" in messages[2] if matters else messages[2] is None


def test_a_function_is_known_by_what_it_encloses():
    def objective(weight):
        return lambda arch: weight * len(arch)

    assert code_digest(objective(0.1)) == code_digest(objective(0.1)) != code_digest(objective(0.2))
