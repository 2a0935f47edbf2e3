import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from robustnas import UsageError, load_data
from robustnas.core import limits
from tests.data.numbered import decode, write
from tests.support import write_picture, write_untidy_folder


def everything(dataset):
    return [
        (split.pixels().tolist(), split.labels.tolist())
        for split in (dataset.train, dataset.validation, dataset.test)
    ]


def test_an_untidy_folder(tmp_path):
    dataset = load_data(write_untidy_folder(tmp_path))
    assert dataset.classes == ["café noir", "Light ones"]
    assert "broken.jpg" in dataset.warnings[0]
    assert len(dataset.skipped) == 1
    splits = dataset.train, dataset.validation, dataset.test
    assert all(set(split.labels) == {0, 1} for split in splits)
    assert len({row for split in splits for row in split.rows}) == 24
    assert all(
        (split.pixels().mean(axis=(1, 2, 3)) > 128).tolist() == split.labels.tolist() for split in splits
    )
    assert (
        everything(load_data(tmp_path))
        == everything(dataset)
        != everything(load_data(tmp_path, split_seed=1))
    )
    assert load_data(tmp_path, image_size="6x9").image_shape == (3, 6, 9)


def test_deep_transparent_and_turned_pictures(tmp_path):
    Image.fromarray(np.full((4, 4), 100 * 257, dtype=np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert (decode(tmp_path / "deep.png", (3, 4, 4)) == 100).all()
    assert (decode(tmp_path / "clear.png", (1, 4, 4)) == 255).all()
    upright, exif = np.arange(24, dtype=np.uint8).reshape(4, 6), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    assert (decode(tmp_path / "turned.png", (1, 4, 6))[..., 0] == upright).all()


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    (tmp_path / "huge.png").write_bytes((tmp_path / "huge.png").read_bytes()[:200])  # nothing to decode
    with pytest.raises(UsageError, match=f"limit of {limits.IMAGE_PIXELS:,} pixels"):
        decode(tmp_path / "huge.png", (3, 8, 8))


@pytest.mark.parametrize(
    ("parts", "sizes"), [(("Train", "VAL", "test"), (12, 12, 12)), (("train", "valid"), (10, 2, 12))]
)
def test_given_splits_are_kept(tmp_path, parts, sizes):
    for level, part in enumerate(parts):
        for name in ("cat", "Train"):
            for number in range(6):
                write_picture(
                    tmp_path / "set" / part / (name.upper() if level else name) / f"{number}.png",
                    (level, number, ord(name[0])),
                )
    for source in (tmp_path / "set", shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")):
        dataset = load_data(source)
        assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == sizes
        assert (dataset.train.pixels()[..., 0].max(), dataset.test.pixels()[..., 0].min()) == (
            0,
            len(parts) - 1,
        )
        assert dataset.classes == ["cat", "Train"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "holds no images"),
        (["a/1.png", "a/2.png"], "two or more classes"),
        (["a/1.png", "b/1.png"], "too small"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "no training images of the classes c"),
    ],
)
def test_unusable_folders(tmp_path, files, cause):
    for number, file in enumerate(files):
        write_picture(tmp_path / file, (number, 0, 0))
    with pytest.raises(UsageError, match=cause):
        load_data(tmp_path)


def test_a_changed_picture_is_decoded_again(tmp_path):
    before = everything(load_data(write_untidy_folder(tmp_path)))
    write_picture(tmp_path / "Light ones" / "é 1.png", "black", (30, 30))
    assert everything(load_data(tmp_path)) != before


@pytest.mark.slow
def test_memory_does_not_grow_with_the_pixels(tmp_path):
    peaks = []
    for count in (600, 1200):
        for number in range(count):
            write(tmp_path / str(count) / "ab"[number % 2] / f"{number}.png", number)
        tracemalloc.start()
        batches = load_data(tmp_path / str(count), image_size=256).train.batches(16)
        assert sum(len(images) for images, _ in batches) > count / 2
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.2 * (600 * 256 * 256 * 3)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("cp1252"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: ("My labels,\n\n" + text.replace("\n", "\n,\n\n")).encode(),
        lambda text: text.replace("path,label", " File Name , LABEL").replace("/", "\\").encode(),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]).encode(),
    ],
)
def test_a_label_sheet_reads_the_same_however_it_is_saved(tmp_path, save):
    rows = [(f"pictures/é{number}.png", ("crème", "thé")[number % 2]) for number in range(12)]
    for number, (path, _) in enumerate(rows):
        write_picture(tmp_path / path, (number, 0, 0))
    text = "path,label\n" + "".join(f"{path},{label}\n" for path, label in rows)
    (tmp_path / "labels.csv").write_text(text, "utf-8")
    clean = load_data(tmp_path)
    assert (clean.train.pixels()[:, 0, 0, 0] % 2).tolist() == clean.train.labels.tolist()
    (tmp_path / "labels.csv").write_bytes(save(text))
    saved = load_data(tmp_path / "labels.csv")
    assert (saved.classes, everything(saved)) == (["crème", "thé"], everything(clean))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,cat\n", "needs a header row"),
        ("path,label\na.png,cat\na.png,dog\n", "line 3.*listed before"),
        ("path,label,split\na.png,cat,later\n", "line 2.*'later'"),
        ("path,label\na.png,cat\nb.png,dog\n", "could not be read.*a.png"),
    ],
)
def test_bad_label_sheets(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_data(tmp_path / "labels.csv")
