"""--config, the config file in each run folder, and --plugin."""

import os
import shutil
import subprocess
import tomllib

import pytest

import robustnas
from robustnas.core.plugin_files import LOADED
from robustnas.core.registry import forget_plugin
from robustnas.evaluators import TableEvaluator
from robustnas.strategies import Evolution
from tests.support import CELL, COMMAND, DEAD_BRANCH, ROOT, TINY, same_weights

PLUGIN = """
import robustnas
from config_neighbour import FACTOR

@robustnas.register_proxy("scaled-size")
def scaled(model):
    return FACTOR * sum(weight.numel() for weight in model.parameters())

def pools(arch):
    return arch.count("avg_pool")
"""


@pytest.fixture(autouse=True)
def here(tmp_path, data, monkeypatch):
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in list(LOADED):
        forget_plugin(path)


def test_a_config_gives_what_its_flags_give_and_typed_flags_win(cli, tmp_path):
    text = f'data = "data"\nCells = 1\n[score]\narchs = ["{CELL}", "{DEAD_BRANCH}"]\nchannels = 4\n'
    text += 'proxy = ["params", "macs"]\nimage_size = 8\n[train]\nepochs = 3\n'
    (tmp_path / "c.toml").write_text(text, encoding="utf-8-sig")

    def scores(*words):
        return [row["scores"] for row in cli("score", *words, "--json")["rows"]]

    flags = [CELL, DEAD_BRANCH, "--data=data", "--cells=1", "--proxy=params,macs"]
    assert scores("--config=c.toml") == scores(*flags, "--channels=4")
    assert (
        scores("--channels=8", "--config=c.toml")
        == scores(*flags, "--channels=8")
        != scores("--config=c.toml")
    )
    assert scores("--config=c.toml", DEAD_BRANCH) == scores("--config=c.toml")[1:]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("budgte = 3", "Did you mean 'budget'"),
        ("budget = 2.5", "Invalid value for '--budget'"),
        ("budget = true", "give budget as it is typed"),
        ("# nothing", "sets nothing"),
        ("budget = 0", "--budget is 0"),
        ("max-params = 1\nmax_params = 2", "sets max-params twice"),
        ("eps = 8/255", "not valid TOML"),
        ('command = "train"', "is for `robustnas train`"),
        ("[train]\nepochs = 1", "no [search]"),
        ("[recipe]\nlr = 1", "Settings follow a name"),
        ('plugin = "absent.py"', "--trust-code"),
    ],
)
def test_a_wrong_config_is_refused(cli, tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    assert cause in cli("search", "--config=c.toml", "--out=s", status=2)
    assert not (tmp_path / "s").exists()


def test_a_folder_started_from_python_objects_is_repeated_from_anywhere(cli, tmp_path, monkeypatch):
    recipe = robustnas.Recipe(objective="multi", threats=("fgsm:eps=4/255",), epochs=1, epoch_images=32)
    small = robustnas.load_data("data", image_size=6)
    table = TableEvaluator(table=ROOT / "tests/searching/stored/table.csv", target="acc")
    found = robustnas.search(
        evaluator=table, strategy=Evolution(population=3), budget=5, data=small, out="s", **TINY
    )
    trained = robustnas.train(found, recipe=recipe, data=small, images=8, out="t", seed=3)
    monkeypatch.chdir("elsewhere")
    assert cli("search", "--config=../s/config.toml", "--json")["best"]["arch"] == found.best.arch
    cli("train", "--config=../t/config.toml", "--out=again")
    assert same_weights(robustnas.load("again"), trained.network)
    assert cli("train", "--config=../t/config.toml", "--json")["accuracy"] == trained.accuracy


def test_a_user_s_own_config_is_left_alone(cli, tmp_path):
    text = 'space = "nb201"\nproxy = "params"\nbudget = 2\nout = "."\nno-prune = true\ndata = "data"\n'
    (tmp_path / "config.toml").write_text(text)
    assert cli("search", "--config=config.toml", "--json")["evaluations"] == 2
    assert (tmp_path / "config.toml").read_text() == text


def test_what_a_file_cannot_hold_is_said_and_not_replaced(cli, tmp_path):
    robustnas.search(space="nb201", evaluator=lambda arch: 1, budget=2, data="data", out="s")
    assert "Move it to a file of its own" in (tmp_path / "s/config.toml").read_text()
    assert "Unknown evaluator" in cli("search", "--config=s/config.toml", "--out=other", status=2)


@pytest.mark.slow
def test_a_plugin_file_serves_workers_and_is_recorded(cli, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "config_neighbour.py").write_text("FACTOR = 3\n")
    words = ["--plugin=mine.py", "--data=data", "--cells=1", "--channels=4", "--json"]
    rows = cli("score", CELL, DEAD_BRANCH, "--proxy=scaled-size", "--workers=1", *words)["rows"]
    assert [row["scores"]["scaled-size"] for row in rows] == [3 * row["params"] for row in rows]
    searching = ["search", "--space=nb201", "--evaluator=pools", "--budget=3", "--out=s", *words]
    best = cli(*searching, "--workers=2")["best"]
    assert best["score"] == best["arch"].count("avg_pool")
    assert tomllib.loads((tmp_path / "s/config.toml").read_text())["plugin"] == [str(tmp_path / "mine.py")]
    (tmp_path / "mine.py").write_text(PLUGIN.replace("avg_pool", "nor_conv"))
    assert "code" in cli(*searching, status=2)
    (tmp_path / "mine.py").write_text("x = 1\n1 / 0\n")
    assert "line 2, failed to load: ZeroDivisionError" in cli(*searching, status=2)


def test_a_function_from_a_module_is_named_in_the_config(cli, tmp_path):
    (tmp_path / "config_objective.py").write_text("def pools(arch):\n    return arch.count('avg_pool')\n")
    from config_objective import pools

    found = robustnas.search(space="nb201", evaluator=pools, budget=3, data="data", out="s")
    assert (
        cli("search", "--config=s/config.toml", "--trust-code", "--json")["best"]["arch"] == found.best.arch
    )


def test_help_survives_a_windows_code_page():
    done = subprocess.run(
        [*COMMAND, "train", "--help"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.returncode == 0, done.stderr
    assert "robustnas train resnet18" in done.stdout.decode("cp1252")
