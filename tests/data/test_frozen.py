import shutil

import numpy as np
import pytest
from PIL import Image

from robustnas import load_data
from robustnas.core.files import jsonable
from robustnas.core.seeds import digest
from robustnas.data.evaluation import load_for_evaluation
from robustnas.data.loading import split_as_trained
from robustnas.data.provenance import DataRecord
from tests.data.numbered import NAMES, fill, pixels_of, write, write_clips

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


def layout_read_otherwise_now(root, kind):
    """Data on which the current reader departs from that of format 1b."""
    rng = np.random.default_rng(0)
    if kind == "masks":
        for number in range(30):
            (folder := root / (*NAMES, "no_label")[number % 3]).mkdir(parents=True, exist_ok=True)
            photo = rng.integers(256, size=(12, 12), dtype=np.uint8)
            Image.fromarray(photo).save(folder / f"{number}.png")
            Image.fromarray(photo > 200).save(folder / f"{number}_mask.png")
        shutil.copy(root / "ash/0.png", root / "oak/twice.png")
    elif kind == "clips":
        write_clips(root, "{name}/clip{clip}_{frame}.png")
    elif kind == "unknown splits":
        for start, part in ((0, "train"), (15, "test"), (40, "test_fog")):
            fill(root / part, PATTERN, range(start, start + 20))
    elif kind == "split lists":
        fill(root / "images", PATTERN, range(30))
        (root / "test.txt").write_text("".join(f"{NAMES[n % 2]}/{n}\n" for n in range(10)))
    elif kind == "one-hot":
        fill(root, "{number}.png", range(30))
        rows = (f"{n}.png,{n % 3 == 0:d},{n % 3 == 1:d},{n % 3 == 2:d}\n" for n in range(30))
        (root / "_classes.csv").write_text("filename,bus,target,van\n" + "".join(rows))
    else:
        exif = Image.Exif()
        exif[274] = 6
        for number in range(30):
            (root / NAMES[number % 2]).mkdir(parents=True, exist_ok=True)
            pixels = np.full((4, 8, 4), 255, np.uint8)
            pixels[..., 3] = rng.integers(256, size=(4, 8))
            Image.fromarray(pixels).save(root / NAMES[number % 2] / f"{number}.png", exif=exif)
    return root


def summary_of(dataset):
    """A checksum of the identity, the classes and every pixel, in order."""
    pixels = [split.pixels().tolist() for split in dataset.splits.values()]
    return digest(dataset.identity(), dataset.classes, dataset.flips, pixels)[:12]


# What `summary_of(load_data(...))` gave at 6100635.
SUMMARIES_1B = {
    "masks": "9e7e514ccf85",
    "clips": "ddf0b97f211d",
    "unknown splits": "2e6a5af73347",
    "split lists": "5598fc23aeb1",
    "one-hot": "7cc82f27cad0",
    "icons": "84da7b963979",
}


@pytest.mark.parametrize("kind", SUMMARIES_1B)
def test_format_1b_keeps_its_pixels_and_splits(tmp_path, kind):
    root = layout_read_otherwise_now(tmp_path / "set", kind)
    old, today = load_data(root, reader="1b"), load_data(root)
    assert summary_of(old) == SUMMARIES_1B[kind] != summary_of(today)
    assert old.test.limited(3).rows.tolist() == old.test.rows[:3].tolist()
    record = DataRecord(**jsonable(DataRecord.of(old)))
    moved = root.rename(tmp_path / "moved")
    expected = [content for content in old.test.hashes() if content not in record.seen_hashes(validated=True)]
    assert load_for_evaluation(moved, [record]).test.hashes().tolist() == expected


def test_a_supernet_of_format_1b_gets_its_own_splits(tmp_path):
    root = layout_read_otherwise_now(tmp_path, "clips")
    old = load_data(root, reader="1b")
    assert split_as_trained(load_data(root), old.train.fingerprint()).identity() == old.identity()
