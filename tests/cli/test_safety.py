"""Nothing runs code, replaces a file or reveals a path unasked."""

import json
import shutil
import zipfile

import pytest
from torch import nn

import robustnas
from robustnas import UsageError
from robustnas.models.traced import Traced, trace
from robustnas.networks.weights import read_tensor_file, write_tensor_file
from tests.support import CELL

FACTORY = "from torch import nn\nmake = nn.Sequential(nn.Flatten(), nn.Linear(192, 4))\n"


@pytest.fixture
def trap(tmp_path):
    """A factory file that leaves a mark when it is run."""
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{FACTORY}")
    return tmp_path / "trap.py", tmp_path / "ran"


@pytest.mark.parametrize("line", ['plugin = "{}"\narchs = ["resnet20"]', 'archs = ["{}:make"]'])
def test_a_config_runs_a_python_file_only_if_trusted(line, trap, data, tmp_path, cli):
    (tmp_path / "flags.toml").write_text(line.format(trap[0]))
    command = ["score", "--config", tmp_path / "flags.toml", "--proxy=params", "--data", data]
    assert "--trust-code" in cli(*command, status=2) and not trap[1].exists()
    cli(*command, "--trust-code")
    assert trap[1].exists()


@pytest.mark.parametrize("key", ["trust-code", "force"])
def test_a_config_cannot_grant_itself_anything(key, trained, tmp_path, cli):
    (tmp_path / "flags.toml").write_text(f"{key} = true")
    assert "cannot grant" in cli("evaluate", trained, "--config", tmp_path / "flags.toml", status=2)


@pytest.mark.parametrize("origin", ["hub", "factory", "module", "architecture"])
def test_a_model_file_never_runs_the_code_that_it_names(origin, trap, trained, data, tmp_path):
    tensors, details = read_tensor_file(trained / "model.safetensors", "model")
    details["card"] |= {"origin": origin, "arch": f"{trap[0]}:make"}
    write_tensor_file(path := tmp_path / "given.safetensors", tensors, "model", details)
    for given in ({"arch": path}, {"init": path}):
        with pytest.raises(UsageError):
            robustnas.train(**given, data=data, epochs=1, out=tmp_path / "out")
    assert not trap[1].exists()


@pytest.mark.parametrize("name", ["_reshape_alias", "_unsafe_index_put", "max_pool2d_with_indices_backward"])
def test_a_trace_may_not_skip_bounds_checks(name):
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 2))
    stored = json.loads(trace(model, (3, 2, 2)))
    stored["train"]["program"]["steps"][0][1] = f"aten.{name}.default"
    with pytest.raises(UsageError, match="not a plain tensor operation"):
        Traced(model.state_dict(), json.dumps(stored))


@pytest.mark.slow
def test_an_export_has_no_local_path_and_a_pt2_file_needs_trust(trained, data, tmp_path):
    for name in ("model.pt2", "model.onnx"):
        robustnas.export(trained, tmp_path / name)
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        contents = [(tmp_path / "model.onnx").read_bytes(), *map(archive.read, archive.namelist())]
    for word in (trained.name, data.parent.name, "site-packages"):
        assert not any(word.encode() in content for content in contents), word
    with pytest.raises(UsageError, match="--trust-code"):
        robustnas.load(tmp_path / "model.pt2")
    assert robustnas.load(tmp_path / "model.pt2", trust_code=True).classes == list("0123")


def test_an_export_replaces_only_an_export_of_the_same_model(tmp_path):
    first, second = (nn.Sequential(nn.Flatten(), nn.Linear(12, 2)) for _ in range(2))
    options = {"out": tmp_path / "model.pt2", "image_shape": (3, 2, 2)}
    for _ in range(2):
        content = robustnas.export(first, **options).path.read_bytes()
    with pytest.raises(UsageError, match="--force"):
        robustnas.export(second, **options)
    assert options["out"].read_bytes() == content
    assert robustnas.export(second, force=True, **options).path.read_bytes() != content


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("mine.png", "evaluate RUN --attacks=fgsm --save-examples FILE"),
        ("mine.html", "report RUN --out FILE"),
        ("figures/training-loss.svg", "report RUN --out HERE/page.html --figures svg"),
        (
            "table.tex",
            f"compare {CELL} --cells=1 --channels=2 --epochs=1 --attacks=clean --data DATA --out HERE",
        ),
    ],
)
def test_a_users_file_is_replaced_only_by_force(name, command, trained, data, tmp_path, cli):
    (file := tmp_path / "here" / name).parent.mkdir(parents=True)
    file.write_text("precious")
    places = {
        "RUN": shutil.copytree(trained, tmp_path / "run"),
        "FILE": file,
        "HERE": tmp_path / "here",
        "DATA": data,
    }
    words = [str(places.get(word, word)).replace("HERE", str(places["HERE"])) for word in command.split()]
    assert "--force" in cli(*words, status=2) and file.read_text() == "precious"
    cli(*words, "--force")
    assert file.read_bytes() != b"precious"
    cli(*words)
