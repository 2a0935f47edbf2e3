import numpy as np
import pytest
from PIL import Image

from robustnas import load_data
from robustnas.core.files import jsonable
from robustnas.data.evaluation import load_for_evaluation
from robustnas.data.loading import split_as_trained
from robustnas.data.provenance import DataRecord
from tests.data.numbered import NAMES, fill, pixels_of, write

PATTERN = "{name}/{number}.png"


def old_layout(root, kind):
    """Data that release 0.1 read in a way of its own."""
    if kind == "folders":
        fill(root, PATTERN, range(30))
        (root / "ash/1 broken.png").write_bytes(b"\x89PNG")
        Image.fromarray(np.full((6, 6), 4_000, dtype=np.uint16)).save(root / "oak/deep.png")
        write(root / "oak/large.png", 77, side=1_100)
    elif kind == "letters":
        fill(root / "train", PATTERN, range(40), "AaBb")
        fill(root / "val", PATTERN, range(40, 50), "ab")
    elif kind == "sheet":
        fill(root, "images/{number}.png", range(30))
        rows = (f"{n}.png,{(*NAMES, 'NA')[n % 3]},{('train', 'test')[n > 20]}\n" for n in range(30))
        (root / "labels.csv").write_text("file,class,partition\n" + "".join(rows))
    else:
        root.mkdir()
        for start, name in enumerate(("train", "val", "test")):
            images = np.stack([pixels_of(number) for number in range(30 * start, 30 * start + 30)])
            np.savez(root / name, images=(images / 255).astype(np.float32), labels=1 + np.arange(30) % 2)
    return root


# What `load_data(...).identity()` gave in release 0.1.
OLD_IDENTITIES = {
    "folders": {
        "image_shape": [3, 6, 6],
        "classes": 2,
        "train": "e395336cacd66f21",
        "test": "367955b5eb94fa46",
    },
    "letters": {
        "image_shape": [3, 6, 6],
        "classes": 2,
        "train": "e2b166772f7fd79e",
        "test": "b5fbca9e57b12650",
    },
    "sheet": {
        "image_shape": [3, 6, 6],
        "classes": 3,
        "train": "81d3d27a6c5b35e9",
        "test": "c978c82aa8dcb31e",
    },
    "arrays": {
        "image_shape": [3, 6, 6],
        "classes": 3,
        "train": "13a4fd5a0de60a88",
        "test": "525ee589051f415d",
    },
}


@pytest.mark.parametrize("kind", OLD_IDENTITIES)
def test_a_folder_of_the_first_release_keeps_its_split(tmp_path, kind):
    root, old = old_layout(tmp_path / "set", kind), OLD_IDENTITIES[kind]
    today = load_data(root)
    assert today.train.fingerprint() != old["train"]
    for dataset in (
        load_data(root, reader="1"),
        load_data(today, reader="1"),
        split_as_trained(today, old["train"]),
    ):
        assert jsonable(dataset.identity()) == old
    record = DataRecord(reader="1", train_fingerprint=old["train"])
    assert load_for_evaluation(root, [record]).test.fingerprint() == old["test"]


def test_an_old_model_on_other_pictures(tmp_path):
    root = old_layout(tmp_path / "set", "folders")
    record = DataRecord(name=str(root), reader="1", train_fingerprint=OLD_IDENTITIES["folders"]["train"])
    assert load_for_evaluation(None, [record]).test.fingerprint() == OLD_IDENTITIES["folders"]["test"]
    assert len(load_for_evaluation(fill(tmp_path / "new", PATTERN, range(100, 180)), [record]).test) == 80
    fill(root, PATTERN, range(30, 35))
    assert "images changed" in load_for_evaluation(root, [record]).warnings[-1]
