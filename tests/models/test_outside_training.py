import json
import shutil

import pytest
import torch
from torch import nn

import robustnas
from robustnas import UsageError
from robustnas.core.isolation import seeded
from robustnas.models.traced import Traced, trace
from robustnas.networks.weights import read_tensor_file, write_tensor_file
from robustnas.training.history import Checkpoint
from tests.support import CELL, patterned, same_weights, write_npz

QUICK = {"recipe": "pgd:steps=1:lr=0.05:batch_size=32:shift=0:validation_images=8", "epochs": 2}
IMAGES = patterned(8)[0]
FACTORY = """
from torch import nn
from widths import WIDTH
print("building")
def make(num_classes=1000):
    return nn.Sequential(nn.Conv2d(3, WIDTH, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36 * WIDTH, num_classes))
"""


class Untidy(nn.Module):
    """Half precision, a frozen layer, tied weights, dropout, BN, work in place, and a dict for an answer."""

    def __init__(self, classes=4):
        super().__init__()
        self.stem = nn.Conv2d(3, 3, 1).requires_grad_(False)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.Flatten())
        self.head = self.same_head = nn.Linear(144, classes)
        self.register_buffer("scale", torch.tensor(4.0), persistent=False)
        self.half()

    def forward(self, images):
        features = self.body(self.stem(images.sub_(0.5).mul_(self.scale)))
        return {"features": features, "logits": self.head(features)}


class Branching(nn.Sequential):
    def forward(self, images):
        return super().forward(images if images.mean() > 0 else -images)


def plain(classes=4):
    with seeded(0):
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(144, classes))


def test_a_module_is_trained_saved_and_left_alone(data, tmp_path):
    with seeded(0):
        module = Untidy()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    result = robustnas.train(module, data=data, out=tmp_path / "a", **QUICK)
    assert result.accuracy["clean"] > 0.9
    assert (result.params, result.macs) == (12 + 112 + 8 + 580, 64 * 9 + 36 * 108 + 576)
    assert module.training and all(torch.equal(v, before[name]) for name, v in module.state_dict().items())
    assert "network" not in json.loads((tmp_path / "a/result.json").read_text())

    loaded = robustnas.load(tmp_path / "a")
    torch.testing.assert_close(loaded(IMAGES), result.network(IMAGES))
    assert loaded(IMAGES[:1]).shape == (1, 4) and loaded.classes == list("0123")
    assert loaded.state_dict().keys() == before.keys()
    assert torch.equal(loaded.stem.weight, module.stem.weight.float())

    further = robustnas.train(init=tmp_path / "a", data=data, out=tmp_path / "b", lr=1e-6, epochs=1)
    assert further.accuracy["clean"] > 0.9
    assert (
        further.network.state_dict()["body.1.num_batches_tracked"]
        > loaded.body._modules["1"].num_batches_tracked
    )
    assert torch.equal(further.network.stem.weight, loaded.stem.weight)


def test_a_module_resumes_only_as_the_same_module(data, tmp_path, monkeypatch):
    def stop(*arguments, write=Checkpoint.write):
        write(*arguments)
        raise KeyboardInterrupt

    whole = robustnas.train(plain(), data=data, out=tmp_path / "whole", **QUICK)
    assert type(whole.network) is nn.Sequential
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", stop)
        robustnas.train(plain(), data=data, out=tmp_path / "cut", **QUICK)
    other_weights, other_layers = plain(), plain()
    other_weights[0].bias.data += 1
    other_layers[1].num_groups = 4
    for other, cause in ((other_weights, "weights"), (other_layers, "code")):
        with pytest.raises(UsageError, match=cause):
            robustnas.train(other, data=data, out=tmp_path / "cut", **QUICK)
    assert same_weights(
        robustnas.train(plain(), data=data, out=tmp_path / "cut", **QUICK).network, whole.network
    )


def test_a_factory_run_outlives_its_code_and_notices_an_edit(data, tmp_path, cli):
    (code := tmp_path / "code").mkdir()
    (code / "net.py").write_text(FACTORY)
    (code / "widths.py").write_text("WIDTH = 4\n")
    command = ["train", f"{code}/net.py:make", "--data", data, "--recipe", QUICK["recipe"], "--epochs", 1]
    command += ["--mean", "0.5", "--std", "0.25", "--out", tmp_path / "run"]
    result = cli(*command, "--json")
    (code / "net.py").write_text(FACTORY.replace("ReLU", "Tanh"))
    assert "code" in cli(*command, status=2)
    (code / "net.py").write_text(FACTORY)
    by_code = robustnas.load(f"{code}/net.py:make", weights=tmp_path / "run")
    (code / "widths.py").write_text("WIDTH = 5\n")
    assert "code" in cli(*command, status=2)
    shutil.rmtree(code)
    torch.testing.assert_close(robustnas.load(tmp_path / "run")(IMAGES), by_code(IMAGES))
    measured = cli("evaluate", tmp_path / "run", "--data", data, "--attacks", "clean,pgd-linf", "--json")
    assert measured["accuracy"].items() <= result["accuracy"].items()
    assert "--init" in cli("train", tmp_path / "run", "--data", data, "--out", tmp_path / "x", status=2)


def test_a_model_that_cannot_be_traced_keeps_its_weights(data, tmp_path):
    result = robustnas.train(Branching(*plain()), data=data, out=tmp_path, **QUICK)
    assert any("weights alone" in text for text in result.warnings)
    with pytest.raises(UsageError, match="--weights"):
        robustnas.load(tmp_path)
    assert same_weights(robustnas.load(Branching(*plain()), weights=tmp_path), result.network)


class Careless(nn.Sequential):
    def forward(self, images):
        return super().forward(images).view(len(images), -1).squeeze()


def test_a_model_with_len_and_squeeze_trains_and_takes_any_batch(data, tmp_path):
    result = robustnas.train(Careless(*plain()), data=data, out=tmp_path, images=1, **QUICK)
    for count in (1, 5):
        torch.testing.assert_close(robustnas.load(result)(IMAGES[:count]), result.network(IMAGES)[:count])


def test_a_trace_must_keep_the_gradients():
    class Rounding(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.round())
        backward = staticmethod(lambda context, gradient: gradient)

    class StraightThrough(nn.Sequential):
        def forward(self, images):
            return super().forward(Rounding.apply(images))

    with pytest.raises(UsageError, match="gradients"):
        trace(StraightThrough(*plain()), (3, 8, 8))


@pytest.mark.parametrize(
    "operation", ["aten.from_file.default", "aten._print.default", "os.mkdir", "attrgetter"]
)
def test_a_trace_runs_only_tensor_operations(operation, tmp_path):
    program = {"inputs": ["x"], "steps": [["y", operation, [str(tmp_path / "made")], {}]], "outputs": []}
    mode = {"program": program, "tensors": [None], "constants": "AgAAAAAAAAB7fQ=="}
    with pytest.raises(UsageError, match="not a plain tensor operation"):
        Traced({}, json.dumps({"shape": [3, 8, 8], "eval": mode, "train": mode}))(IMAGES)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("module", "options", "cause"),
    [
        (nn.Linear(5, 4), {}, "cannot run on images"),
        (nn.Conv2d(3, 4, 3), {}, "not a row of logits"),
        (plain(3), {}, "3 outputs"),
        (plain().requires_grad_(False), {}, "no parameter to train"),
        (plain(), {"channels": 8}, "Leave out --cells"),
        (object(), {}, "not an architecture"),
        (None, {}, "--init"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_cause(module, options, cause, data, tmp_path):
    with pytest.raises(UsageError, match=cause):
        robustnas.train(module, data=data, out=tmp_path, **options)


def test_init_keeps_the_weights_of_shared_classes_in_a_new_head(trained, tmp_path):
    more = write_npz(tmp_path / "more", classes=5, counts=(60, 20))
    (more / "classes.txt").write_text("new\n3\n2\n1\n0\n")
    result = robustnas.train(init=trained, data=more, out=tmp_path / "a", lr=1e-9, epochs=1, calibrate=False)
    old, new = (dict(model.named_parameters()) for model in (robustnas.load(trained), result.network))
    *body, weight, bias = old
    for name in body:
        torch.testing.assert_close(new[name], old[name])
    for name in (weight, bias):
        torch.testing.assert_close(new[name][1:], old[name].flip(0))
    assert torch.equal(result.network.mean, robustnas.load(trained).mean)
    assert any("new head" in text for text in result.notes)
    with pytest.raises(UsageError, match="--init are those of"):
        robustnas.train(CELL.replace("avg_pool_3x3", "none"), init=trained, data=more, out=tmp_path / "b")


def test_a_run_without_init_starts_afresh_and_says_so(trained, data, tmp_path):
    result = robustnas.train(trained, data=data, out=tmp_path, recipe="fast", lr=1e-9, epochs=1)
    assert any("afresh" in text for text in result.warnings)
    fresh = robustnas.build(result, classes=4, image_shape=(3, 8, 8), cells=1, channels=4)
    torch.testing.assert_close(next(result.network.parameters()), next(fresh.parameters()))


def test_the_final_table_has_the_trained_threats_at_the_trained_radius(trained, data, tmp_path):
    options = {"data": data, "epochs": 1, "images": 4, "recipe": "finetune:steps=1"}
    first = robustnas.train(
        init=trained, out=tmp_path / "a", threats="rotation", eps="2/255", suite="quick", **options
    )
    assert "rotation" in first.accuracy and first.evaluation.radii["pgd-linf:eps=2/255"] == 2 / 255
    assert robustnas.train(init=first, out=tmp_path / "b", **options).evaluation.radii["pgd-linf"] == 2 / 255


class TestAFinishedFolder:
    @pytest.fixture
    def folder(self, trained, tmp_path):
        return shutil.copytree(trained, tmp_path / "copy")

    def repeat(self, folder, data):
        recipe = "fast:shift=0:batch_size=16"
        return robustnas.train(CELL, out=folder, data=data, recipe=recipe, epochs=4, cells=1, channels=4)

    @pytest.mark.parametrize("name", ["model", "checkpoint"])
    @pytest.mark.parametrize("deleted", [True, False])
    def test_gives_the_same_model_after_one_file_is_lost(self, folder, trained, data, name, deleted):
        path = folder / f"{name}.safetensors"
        path.unlink() if deleted else path.write_bytes(path.read_bytes()[:-400] + bytes(400))
        result = self.repeat(folder, data)
        assert result.model.read_bytes() == (trained / "model.safetensors").read_bytes()
        assert result.accuracy == json.loads((trained / "result.json").read_text())["accuracy"]
        assert len(result.epochs) == 4

    def test_refuses_another_runs_model(self, folder, data):
        state, details = read_tensor_file(folder / "model.safetensors", "model")
        details["card"]["training"]["run"] = "another"
        write_tensor_file(folder / "model.safetensors", state, "model", details)
        with pytest.raises(UsageError, match="another training"):
            self.repeat(folder, data)
