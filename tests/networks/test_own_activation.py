import runpy

import pytest
import torch

import robustnas
from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "own_activation.py"


@pytest.mark.slow
def test_the_example_trains_is_attacked_saves_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = runpy.run_path(str(EXAMPLE), run_name="__main__")["trained"]
    assert len(EXAMPLE.read_text("utf-8").splitlines()) < 30
    assert 0.3 < trained.accuracy["pgd-linf"] < trained.accuracy["clean"]

    program, images = torch.export.load("runs/mish.pt2"), torch.linspace(0, 1, 1568).view(2, 1, 28, 28)
    assert sum("mish" in str(node.target) for node in program.graph.nodes) == 2
    expected = trained.network.eval()(images)
    for model in (program.module(), robustnas.load("runs/mish")):
        torch.testing.assert_close(model(images), expected, atol=1e-4, rtol=1e-4)


def test_a_residual_network_of_odd_size_exports_to_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    arch, shape = "Residual(depths=[1, 1], widths=[4, 8], se=1, head=3, pool=2)", (1, 53, 35)
    model, images = (
        robustnas.build(arch, image_shape=shape).eval(),
        torch.linspace(0, 1, 5565).view(3, *shape),
    )
    session = onnxruntime.InferenceSession(
        robustnas.export(model, tmp_path / "m.onnx", image_shape=shape).path
    )
    (logits,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(images), atol=1e-5, rtol=1e-4)
