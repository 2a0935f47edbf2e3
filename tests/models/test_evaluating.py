import json
import re
import zipfile

import pytest
import torch
from torch import nn

import robustnas
from robustnas import UsageError
from robustnas.models.class_names import read_class_names
from tests.support import CELL, TINY, write_picture

CHANNEL_MEANS = (
    "from torch import nn\ndef make(): return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())\n"
)


@pytest.fixture
def colours(tmp_path):
    """A model whose output k is channel k, and images whose folders torchvision would put in that order."""
    (tmp_path / "net.py").write_text(CHANNEL_MEANS)
    for channel, name in enumerate(["Bee", "Cat", "ant"]):
        for index in range(4):
            colour = tuple(200 + 10 * index if each == channel else 20 for each in range(3))
            write_picture(tmp_path / "photos" / name / f"{index}.png", colour)
    return f"{tmp_path}/net.py:make", tmp_path / "photos"


def test_the_class_order_is_never_guessed(colours, tmp_path):
    model, photos = colours
    with pytest.raises(UsageError, match=r"ant, Bee, Cat.*Bee, Cat, ant.*--classes"):
        robustnas.evaluate_saved(model, "clean", data=photos)
    (tmp_path / "classes.txt").write_text("Bee\nCat\nant\n")
    told = robustnas.evaluate_saved(model, "clean", data=photos, classes=tmp_path / "classes.txt")
    assert told.accuracy["clean"] == 1
    for names, cause in ((["Bee", "Cat", "fly"], "has ant"), (["Bee", "Cat", "ant", "fly"], "3 outputs")):
        with pytest.raises(UsageError, match=cause):
            robustnas.evaluate_saved(model, "clean", data=photos, classes=names)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffbée\r\nant\r\n\r\n",
        "1 ant\n0 bée\n",
        "0,bée\n1,ant",
        "bée, ant",
        '["bée", "ant"]',
        '{"ant": 1, "bée": 0}',
        '{"id2label": {"1": "ant", "0": "bée"}}',
    ],
)
def test_class_files_read_alike(tmp_path, content):
    (tmp_path / "names").write_text(content, "utf-8")
    assert read_class_names(tmp_path / "names") == ["bée", "ant"]


def test_an_edited_factory_never_gets_the_old_figures(colours, tmp_path):
    model, photos = colours
    robustnas.evaluate_saved(model, "clean", data=photos, classes="Bee,Cat,ant", out=tmp_path / "out")
    (tmp_path / "net.py").write_text(CHANNEL_MEANS.replace("Avg", "Max"))
    with pytest.raises(UsageError, match="code"):
        robustnas.evaluate_saved(model, "clean", data=photos, classes="Bee,Cat,ant", out=tmp_path / "out")


def test_a_model_knows_its_data_its_splits_and_the_radius_asked_for(trained, data):
    own = robustnas.evaluate_saved(trained, "clean,fgsm,pgd-linf:eps=1/255:steps=1", eps="4/255")
    assert (own.images, own.data) == (40, str(data))
    assert [own.radii[name] * 255 for name in list(own.accuracy)[1:]] == pytest.approx([4, 1])
    seen = robustnas.evaluate_saved(trained, "clean", split="train")
    assert seen.images > 100 and any("trained on" in text for text in seen.warnings)
    with pytest.raises(UsageError, match="--eps"):
        robustnas.evaluate_saved(trained, "clean", eps=0.1)


def test_training_further_never_tests_on_what_the_first_model_saw(trained, data, tmp_path):
    first = robustnas.load_data(data)
    images, labels = (
        torch.cat(pair)
        for pair in zip(first.train.subset(slice(6)).tensors(), first.test.tensors(), strict=True)
    )
    mixed = {"train": first.train.tensors(), "test": (images, labels)}
    result = robustnas.train(init=trained, data=mixed, epochs=1, recipe="standard", out=tmp_path / "a")
    assert result.evaluation.images == 40 and any("Left out 6" in text for text in result.warnings)
    again = robustnas.train(init=trained, epochs=1, recipe="standard", out=tmp_path / "b")
    assert again.classes == first.classes and again.evaluation.images == 40


def test_an_architecture_with_our_weights_keeps_their_normalisation(trained, data):
    result = robustnas.evaluate_saved(
        CELL, "clean,pgd-linf", weights=trained / "model.safetensors", data=data, **TINY
    )
    assert result.accuracy.items() <= json.loads((trained / "result.json").read_text())["accuracy"].items()


def test_a_pt2_file_from_a_gpu_opens_and_one_in_training_mode_is_refused(data, tmp_path):
    model, images = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(192, 4)), torch.rand(4, 3, 8, 8)
    torch.export.save(torch.export.export(model, (images,)), tmp_path / "training.pt2")
    torch.export.save(torch.export.export(model.eval(), (images,)), tmp_path / "cpu.pt2")
    with (
        zipfile.ZipFile(tmp_path / "cpu.pt2") as source,
        zipfile.ZipFile(tmp_path / "gpu.pt2", "w") as target,
    ):
        members = {
            name: re.subn(rb'"cpu", ?"index": ?null', b'"cuda", "index": 0', source.read(name))
            for name in source.namelist()
        }
        assert sum(count for _, count in members.values()) > 5
        for name, (content, _) in members.items():
            target.writestr(name, content)
    torch.testing.assert_close(robustnas.load(tmp_path / "gpu.pt2", trust_code=True)(images), model(images))
    with pytest.raises(UsageError, match="training mode"):
        robustnas.evaluate_saved(tmp_path / "training.pt2", "clean", data=data, trust_code=True)


def test_the_default_radius_is_that_of_training(data, tmp_path):
    recipe = "fast:epochs=1:epoch_images=32:validation_images=4:eps=16/255"
    trained = robustnas.train(CELL, data=data, recipe=recipe, seed=3, out=tmp_path, **TINY)
    later = robustnas.evaluate_saved(tmp_path)
    assert {radius for radius in later.radii.values() if radius} == {16 / 255}
    assert later.accuracy["pgd-linf"] == trained.accuracy["pgd-linf"]
    assert later.worst_case <= trained.evaluation.worst_case


def test_an_architecture_with_outside_weights_needs_their_normalisation(data, tmp_path):
    model = robustnas.build(CELL, classes=4, image_shape=(3, 8, 8), **TINY).eval()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    options = {"data": data, **TINY}
    with pytest.raises(UsageError, match="--mean"):
        robustnas.evaluate_saved(CELL, "clean", weights=tmp_path / "w.pt", **options)
    with pytest.raises(UsageError, match="--mean"):
        robustnas.train(CELL, init=tmp_path / "w.pt", out=tmp_path / "run", **options)
    found = robustnas.evaluate_saved(
        CELL, "clean", weights=tmp_path / "w.pt", mean="0.5", std="0.01", **options
    )
    images, labels = robustnas.load_data(data).test.tensors()
    assert found.accuracy["clean"] == pytest.approx(
        (model((images - 0.5) / 0.01).argmax(1) == labels).float().mean().item()
    )
