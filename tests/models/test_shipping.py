import errno
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import robustnas
from robustnas import UsageError
from robustnas.core.isolation import seeded
from robustnas.models import onnx_files
from tests.support import ROOT, patterned

runtime = pytest.importorskip("onnxruntime")


def logits_in(path, images):
    return torch.from_numpy(runtime.InferenceSession(path).run(None, {"images": images.numpy()})[0])


def test_an_onnx_file_is_attacked_through_its_source_and_says_so(trained, data, tmp_path, cli):
    run = shutil.copytree(trained, tmp_path / "run")
    printed = cli("export", run, "--out", path := tmp_path / "m.onnx")
    assert f"{path.stat().st_size:,} bytes" in printed and "Latency in onnxruntime" in printed
    attacks = ["clean", "square:queries=20", "pgd-linf:steps=3"]
    shipped, source = (robustnas.evaluate_saved(model, attacks, eps="24/255") for model in (path, run))
    assert shipped.accuracy == pytest.approx(source.accuracy, abs=0.03)
    assert shipped.accuracy[attacks[2]] < shipped.accuracy["clean"]
    assert [name for name, budget in shipped.budgets.items() if "transferred" in budget] == attacks[2:]
    assert "pgd-linf (transferred)" in robustnas.evaluate_saved(path, suite="quick", images=4).accuracy

    run.rename(tmp_path / "moved")
    with pytest.raises(UsageError, match="--source"):
        robustnas.evaluate_saved(path, attacks, data=data)
    named = robustnas.evaluate_saved(path, attacks, eps="24/255", source=tmp_path / "moved")
    assert named.accuracy == shipped.accuracy
    with pytest.raises(UsageError, match="own normalisation"):
        robustnas.evaluate_saved(path, "clean", data=data, mean="0.5")


def test_int8_is_small_and_its_reported_accuracy_is_the_files(data, tmp_path):
    with seeded(0):
        model = nn.Sequential(
            nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(1024, 4)
        )
        optimiser, (images, labels) = torch.optim.SGD(model.parameters(), 0.05), patterned(16)
        for _ in range(30):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
    with pytest.raises(UsageError, match="image_shape"):
        robustnas.export(model, tmp_path / "m.onnx")
    result = robustnas.export(model, tmp_path / "m.onnx", image_shape=(3, 8, 8), int8=True, data=data)
    before, after = result.int8.before, result.int8.after
    assert result.path.stat().st_size == after.size_bytes < 0.4 * before.size_bytes
    images, labels = robustnas.load_data(data).test.tensors()
    right = float((logits_in(result.path, images).argmax(1) == labels).float().mean())
    assert after.accuracy["clean"] == pytest.approx(right) and right >= before.accuracy["clean"] - 0.02 > 0.8
    assert model.training and list(tmp_path.iterdir()) == [result.path]


def test_a_large_model_keeps_its_weights_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "_LARGEST_SINGLE_FILE", 1000)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(192, 4)), patterned(3)[0]
    result = robustnas.export(model, tmp_path / "m.onnx", image_shape="3x8x8")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert result.size_bytes == sum(file.stat().st_size for file in tmp_path.iterdir())
    torch.testing.assert_close(logits_in(result.path, images), model(images))


def test_a_full_disk_is_named_and_costs_no_earlier_export(tmp_path, monkeypatch, cli):
    def write_bytes(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "net.py").write_text(
        "from torch import nn\nmake = nn.Sequential(nn.Flatten(), nn.Linear(3, 2))"
    )
    (tmp_path / "m.pt2").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    command = [
        "export",
        f"{tmp_path}/net.py:make",
        "--image-shape",
        "3x1x1",
        "--force",
        "--out",
        tmp_path / "m.pt2",
    ]
    assert "disk is full" in cli(*command, status=1)
    assert (tmp_path / "m.pt2").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_the_example_trains_trains_further_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = ROOT / "examples" / "own_model.py"
    names = runpy.run_path(script)
    assert len(script.read_text().splitlines()) < 25 and names["further"].accuracy["pgd-linf"] > 0.4
    images = names["data"][:5][0]
    torch.testing.assert_close(
        logits_in("model.onnx", images), names["further"].network(images), atol=1e-4, rtol=0
    )
