import argparse
import collections
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from robustnas import UsageError
from robustnas.core.notices import collecting
from robustnas.models.checkpoints import StoredWeights
from robustnas.networks.weights import DamagedFileError, read_tensor_file, write_tensor_file
from tests.support import same_weights


class Config(dict):
    pass


class Scheduler:
    def __reduce__(self):
        return open, ("ran", "w")


def network():
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))


def under(prefix, model):
    return {prefix + name: value for name, value in model.state_dict().items()}


def loaded(tmp_path, content, key="", model=None, **options):
    torch.save(content, tmp_path / "w.pt", **options)
    model = model or network()
    with collecting() as notices:
        StoredWeights.read(f"{tmp_path}/w.pt{key}").load_into(model)
    return model, notices


@pytest.mark.parametrize(
    "beside",
    [
        argparse.Namespace(lr=0.1, root=Path("data")),
        [np.float64(0.5), np.arange(3), np.random.RandomState(0).get_state()],
        Config(model=Config(depth=3)),
        collections.defaultdict(list, loss=[1.0]),
        torch.optim.SGD(network().parameters()).state_dict(),
        Scheduler(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_whatever_lies_beside_the_weights_is_passed_over(tmp_path, monkeypatch, beside):
    monkeypatch.chdir(tmp_path)
    model, found = loaded(tmp_path, {"weights": (source := network()).state_dict(), "other": beside})
    assert same_weights(model, source) and not found.notes + found.warnings
    assert not Path("ran").exists()


def test_the_format_before_zip_loads_too(tmp_path):
    content = {"net": (source := network()).state_dict(), "args": argparse.Namespace(), "best": np.float32(1)}
    assert same_weights(loaded(tmp_path, content, _use_new_zipfile_serialization=False)[0], source)


@pytest.mark.parametrize("prefix", ["model.", "module.0.", "_orig_mod.net.module.", "backbone.1."])
def test_a_wrapper_on_either_side_is_seen_through(tmp_path, prefix):
    source = network()
    assert same_weights(loaded(tmp_path, {"state_dict": under(prefix, source)})[0], source)
    wrapped = nn.ModuleDict({"inner": network()})
    assert same_weights(loaded(tmp_path, under(prefix, source), model=wrapped)[0].inner, source)


@pytest.mark.parametrize(
    ("layout", "used", "other"),
    [
        (
            lambda raw, ema: {"state_dict": raw.state_dict(), "state_dict_ema": ema.state_dict()},
            "state_dict_ema",
            "state_dict",
        ),
        (lambda raw, ema: under("model.", raw) | under("ema.module.", ema), "ema", "model"),
        (
            lambda raw, ema: {
                "net": raw.state_dict(),
                "swa": torch.optim.swa_utils.AveragedModel(ema).state_dict(),
            },
            "swa",
            "net",
        ),
    ],
)
def test_averaged_weights_are_preferred_and_named(tmp_path, layout, used, other):
    content = layout(raw := network(), averaged := network())
    model, found = loaded(tmp_path, content)
    assert same_weights(model, averaged) and f"{used} was used" in found.notes[0] and not found.warnings
    assert same_weights(loaded(tmp_path, content, f":{other}")[0], raw)


def test_what_is_ambiguous_or_left_out_is_said(tmp_path):
    with pytest.raises(UsageError, match=r"student, teacher.*w\.pt:student"):
        loaded(tmp_path, {"student": network().state_dict(), "teacher": network().state_dict()})
    content = under("1.", network()) | {"0.mean": torch.ones(3)}
    with pytest.raises(UsageError, match=r"0\.mean.*--mean"):
        loaded(tmp_path, content)
    content = {"model": network().state_dict(), "ema": {"shadow_params": list(network().parameters())}}
    assert "averaged" in loaded(tmp_path, content)[1].warnings[0]
    with pytest.raises(UsageError, match=r"unexpected: 2\.weight"):
        loaded(tmp_path, {"model": nn.Sequential(*network(), nn.Linear(3, 3)).state_dict()})
    with pytest.raises(UsageError, match=r"state_dict\(\)"):
        loaded(tmp_path, network())


@pytest.mark.parametrize(("old", "new"), [(b"\x00\x00\x80?", bytes(4)), (b"cat", b"bat"), (b"F32", b"I32")])
def test_any_change_to_a_tensor_file_is_noticed(tmp_path, old, new):
    write_tensor_file(path := tmp_path / "m", {"w": torch.ones(2)}, "model", {"classes": ["cat"]})
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(DamagedFileError):
        read_tensor_file(path, "model")
