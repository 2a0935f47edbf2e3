import io
import zipfile
from collections import OrderedDict

import pytest
import safetensors.torch
import torch
from torch import nn

from robustnas import UsageError
from robustnas.models.checkpoints import StoredWeights
from robustnas.models.pt2 import read_pt2
from robustnas.networks.weights import load_strictly, read_tensor_file, write_tensor_file
from tests.support import Trap, same_weights


def network():
    return nn.Sequential(OrderedDict(submodule=nn.Linear(3, 3), module_norm=nn.BatchNorm1d(3)))


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: {"epoch": 3, "state_dict": state}])
def test_wrapped_checkpoints_load(tmp_path, prefix, wrap):
    source, target, path = network(), network(), tmp_path / "w.pt"
    torch.save(wrap({prefix + name: value for name, value in source.state_dict().items()}), path)
    StoredWeights.read(path).load_into(target)
    assert same_weights(source, target)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state.pop("submodule.bias"), "missing: submodule.bias"),
        (lambda state: state.update(extra=torch.ones(1)), "unexpected: extra"),
        (lambda state: state.update({"module_norm.bias": torch.ones(9)}), "another shape: module_norm.bias"),
    ],
)
def test_a_misfit_loads_nothing(tmp_path, change, cause):
    target, state = network(), network().state_dict()
    before = target.submodule.weight.clone()
    change(state)
    with pytest.raises(UsageError, match=cause):
        load_strictly(target, state, tmp_path)
    assert torch.equal(before, target.submodule.weight)


def test_broken_files_are_named(tmp_path):
    torch.save(network().state_dict(), tmp_path / "whole.pt")
    torch.save({"weights": Trap(tmp_path / "sprung")}, tmp_path / "code.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "whole.pt").read_bytes()[:700])
    (tmp_path / "cut.safetensors").write_bytes(safetensors.torch.save(network().state_dict())[:-9])
    (tmp_path / "page.pt").write_text("\n<!DOCTYPE html><title>Sign in</title>")
    causes = {
        "code.pt": "pickled",
        "cut.pt": "cut short",
        "cut.safetensors": "cut short",
        "page.pt": "HTML",
        "no.pt": "no file",
    }
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=f"{name}.*{cause}|{cause}.*{name}"):
            StoredWeights.read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_a_newer_format_is_refused(tmp_path):
    write_tensor_file(tmp_path / "m", {}, "model", {"format": 99})
    with pytest.raises(UsageError, match="newer release"):
        read_tensor_file(tmp_path / "m", "model")


def test_pt2_files_take_any_batch_and_run_no_pickle(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    torch.export.save(torch.export.export(model, (torch.rand(4, 3, 2, 2),)), tmp_path / "fixed.pt2")
    images = torch.rand(7, 3, 2, 2)
    torch.testing.assert_close(read_pt2(tmp_path / "fixed.pt2")[0](images), model(images))
    trap = io.BytesIO()
    torch.save(Trap(tmp_path / "sprung"), trap)
    with (
        zipfile.ZipFile(tmp_path / "fixed.pt2") as source,
        zipfile.ZipFile(tmp_path / "bad.pt2", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, trap.getvalue() if "sample_inputs" in name else source.read(name))
    with pytest.raises(UsageError, match="pickled"):
        read_pt2(tmp_path / "bad.pt2")
    assert not (tmp_path / "sprung").exists()
