"""CIFAR-10-C and CIFAR-100-C, on small files in the published form."""

import inspect
import tarfile

import numpy as np
import pytest
import torch
from torch import nn

from robustnas import UsageError
from robustnas.attacks.corruptions import STANDARD
from robustnas.evaluation.corrupted_files import CorruptedFiles
from robustnas.evaluation.corrupted_set import choose_published, evaluate_published

COUNT = 10


class ReadsThePixel(nn.Module):
    def __init__(self, outputs=10):
        super().__init__()
        self.outputs = outputs

    def forward(self, images):
        return -(255 * images[:, 0, 0, 1:2] - torch.arange(self.outputs)).abs()


def publish(folder, classes=10, names=STANDARD):
    """One red pixel holds the label. It is wrong in `severity` images of each block, and in fog two more."""
    folder.mkdir(parents=True)
    labels = np.tile(np.arange(classes - COUNT, classes), 5).astype(np.uint8)
    np.save(folder / "labels.npy", labels)
    for name in names:
        images = np.zeros((5, COUNT, 32, 32, 3), dtype=np.uint8)
        images[..., 0, 1, 0] = labels.reshape(5, COUNT)
        for block in range(5):
            images[block, : block + 1 + 2 * (name == "fog"), 0, 1, 0] += 1
        np.save(folder / f"{name}.npy", images.reshape(-1, 32, 32, 3))
    return folder


def measure(data, suite=None, attacks=None, **options):
    files = CorruptedFiles.find(data)
    model, chosen = ReadsThePixel(len(files.classes)), choose_published(files, attacks, suite)
    return evaluate_published(model, files, files.labels, chosen, torch.device("cpu"), 0, **options)


@pytest.mark.parametrize("form", ["folder", "parent", "tar"])
def test_each_severity_is_its_own_block(tmp_path, form):
    folder = publish(tmp_path / "CIFAR-10-C")
    with tarfile.open(tmp_path / "CIFAR-10-C.tar", "w") as archive:
        archive.add(folder, folder.name)
    result = measure({"folder": folder, "parent": tmp_path, "tar": tmp_path / "CIFAR-10-C.tar"}[form])
    assert (result.images, result.severities, len(result.accuracy)) == (COUNT, [1, 2, 3, 4, 5], 76)
    assert [result.accuracy[f"corruption:name=snow:severity={s}"] for s in (1, 2, 5)] == [0.9, 0.8, 0.5]
    assert result.accuracy["corruption:name=fog:severity=5"] == 0.3
    assert result.corruption_mean == pytest.approx(0.7 - 0.2 / 15)
    assert (result.accuracy["clean"], result.hrs, result.warnings) == (None, {}, [])
    assert list(result.per_class["corruption:name=snow:severity=1"].items())[:2] == [
        ("airplane", 0),
        ("automobile", 1),
    ]


def test_a_hundred_classes_fewer_images_and_missing_files(tmp_path):
    result = measure(publish(tmp_path / "set", 100, ["snow", "spatter"]), "corruptions:severity=2", images=4)
    assert (result.classes[0], result.classes[-1], len(result.classes)) == ("apple", "worm", 100)
    assert (result.images, result.corruption_mean, result.severities) == (4, 0.5, [2])
    assert "lack gaussian_noise.npy" in result.warnings[0]
    assert measure(tmp_path / "set", attacks="corruption:name=spatter:severity=1").mean == 0.9


def test_the_command_matches_classes_by_name_and_adds_a_severity(tmp_path, cli):
    folder, out = publish(tmp_path / "CIFAR-10-C", names=["snow"]), tmp_path / "out"
    backwards = (
        "class Backwards(ReadsThePixel):\n    def forward(self, x): return super().forward(x).flip(1)\n"
    )
    (tmp_path / "net.py").write_text(
        f"import torch\nfrom torch import nn\n{inspect.getsource(ReadsThePixel)}{backwards}"
    )
    (tmp_path / "names.txt").write_text("\n".join(reversed(CorruptedFiles.find(folder).classes)))
    command = [
        "evaluate",
        f"{tmp_path}/net.py:Backwards",
        "--data",
        folder,
        "--classes",
        tmp_path / "names.txt",
    ]
    first = cli(*command, "--suite=corruptions:severity=2", "--out", out, "--json")
    assert (first["corruption_mean"], first["severities"], first["data"]) == (0.8, [2], "CIFAR-10-C")
    assert "severities 1, 2, 3, 4, 5: 70.0%" in " ".join(cli(*command, "--out", out).split())
    assert len((out / "journal.jsonl").read_text().splitlines()) == 5
    assert "Leave out --split" in cli(*command, "--split=all", status=2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "labels.npy").unlink(), "no labels.npy"),
        (lambda f: np.save(f / "labels.npy", np.zeros(7, dtype=int)), "must hold 50 labels"),
        (lambda f: np.save(f / "labels.npy", np.array([{}] * 50)), "not integers"),
        (lambda f: (f / "fog.npy").write_bytes((f / "fog.npy").read_bytes()[:9000]), "fog.npy is damaged"),
        (lambda f: (f / "fog.npy").write_text("<html>"), "fog.npy is damaged"),
        (lambda f: np.save(f / "fog.npy", np.zeros((50, 3, 32, 32), dtype=np.uint8)), "N×32×32×3"),
        (lambda f: np.save(f / "fog.npy", np.zeros((45, 32, 32, 3), dtype=np.uint8)), "45 images"),
    ],
)
def test_damaged_files_are_named(tmp_path, damage, message):
    damage(publish(tmp_path / "set", names=["snow", "fog"]))
    with pytest.raises(UsageError, match=message):
        measure(tmp_path / "set")


def test_other_attacks_are_refused_and_other_data_is_left_alone(tmp_path, data):
    with pytest.raises(UsageError, match="only corrupted images, so it cannot give fgsm"):
        measure(publish(tmp_path / "set", names=["snow"]), "quick")
    assert [CorruptedFiles.find(other) for other in (data, "cifar10", None)] == [None] * 3
