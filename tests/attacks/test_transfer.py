import copy

import pytest
import torch
import torchattacks

import robustnas
from robustnas.attacks import Fgsm
from robustnas.core.isolation import seeded

FACTORY = (
    "from torch import nn\ndef make(): return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), {})\n"
)


def test_modules_transfer_as_a_peer_finds(data, trained):
    first = robustnas.load(trained)
    second = copy.deepcopy(first)
    with seeded(0), torch.no_grad():
        for parameter in second.parameters():
            parameter *= 1 + 0.2 * torch.randn_like(parameter)
    images, labels = robustnas.load_data(data).test.tensors()
    result = robustnas.transfer([first, second], Fgsm(), eps="12/255", data=data, workers=1)
    assert (result.attack, result.budget, list(result.clean)) == (
        "fgsm",
        "l∞ 12/255",
        ["Network#1", "Network#2"],
    )
    for source, row in zip((first, second), result.accuracy.values(), strict=True):
        attacked = torchattacks.FGSM(source, 12 / 255)(images, labels)
        right = [(m(images).argmax(1) == labels) & (m(attacked).argmax(1) == labels) for m in (first, second)]
        assert list(row.values()) == pytest.approx([float(each.float().mean()) for each in right])
    assert len({value for row in result.accuracy.values() for value in row.values()}) > 1


def test_an_edited_factory_gets_new_figures_and_an_unchanged_one_none(data, trained, tmp_path):
    dataset = robustnas.load_data(data)
    head = f"nn.Linear({4 * dataset.image_shape[0]}, {len(dataset.classes)})"
    file, journal = tmp_path / "net.py", tmp_path / "out/journal.jsonl"

    def run(out):
        return robustnas.transfer([trained, f"{file}:make"], "fgsm", data=data, out=out, workers=1)

    file.write_text(FACTORY.format(head))
    before, written = run(journal.parent), journal.read_text()
    assert (run(journal.parent), journal.read_text()) == (before, written)
    assert any("outputs are read as" in note for note in before.notes)
    file.write_text(FACTORY.format(f"{head}, nn.Softmax(dim=0)"))
    assert run(journal.parent) == run(None) != before
    assert any("rest of its batch" in text for text in run(journal.parent).warnings)
