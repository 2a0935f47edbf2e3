import gzip
import hashlib
import io
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image

from robustnas import UsageError, load_data
from robustnas.core.downloads import Remote
from robustnas.data import named
from tests.support import Trap, write_npz, write_picture

PIXELS = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
OTHERS = np.random.default_rng(1).integers(256, size=PIXELS.shape, dtype=np.uint8)
LABELS = np.arange(20) % 10
NAMES = [f"class{number}" for number in range(10)]


def write_cifar(folder, fine, binary, protocol=2):
    folder.mkdir(parents=True)
    for name in ["train", "test"] if fine else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        rows = (PIXELS if "test" in name else OTHERS).transpose(0, 3, 1, 2).reshape(20, -1)
        if binary:
            (folder / f"{name}.bin").write_bytes(
                np.column_stack([*[LABELS // 5] * fine, LABELS, rows]).astype(np.uint8).tobytes()
            )
        else:
            content = {b"data": rows, b"fine_labels" if fine else b"labels": LABELS.tolist()}
            (folder / name).write_bytes(pickle.dumps(content, protocol))
    if binary:
        (folder / ("fine_label_names.txt" if fine else "batches.meta.txt")).write_text(
            "\n".join(NAMES) + "\n\n"
        )
    else:
        meta = {b"fine_label_names" if fine else b"label_names": [name.encode() for name in NAMES]}
        (folder / ("meta" if fine else "batches.meta")).write_bytes(pickle.dumps(meta, protocol))
    return folder


def assert_holds_the_pixels(dataset, pixels=PIXELS):
    assert (dataset.test.pixels() == pixels).all()
    assert (dataset.test.labels == LABELS).all()


def test_the_bundled_data():
    dataset = load_data()
    counts = [set(np.bincount(split.labels)) for split in (dataset.train, dataset.validation, dataset.test)]
    assert (counts, dataset.image_shape, dataset.classes[9], dataset.flips) == (
        [{360}, {40}, {100}],
        (1, 28, 28),
        "Ankle boot",
        True,
    )
    assert not set(dataset.train.rows) & set(dataset.validation.rows)


@pytest.mark.parametrize("fine", [False, True])
@pytest.mark.parametrize(("binary", "protocol"), [(True, 0), (False, 2), (False, 5)])
def test_cifar_as_a_folder_and_an_archive(tmp_path, fine, binary, protocol):
    folder = write_cifar(tmp_path / "cifar-batches", fine, binary, protocol)
    for source in (folder, shutil.make_archive(tmp_path / "cifar", "gztar", tmp_path, folder.name)):
        assert_holds_the_pixels(load_data(source))
        assert load_data(source).classes == NAMES


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    folder = write_cifar(tmp_path / "cifar", False, False)
    (folder / "data_batch_3").write_bytes(pickle.dumps({b"data": Trap(tmp_path / "sprung")}))
    with pytest.raises(UsageError, match=r"data_batch_3.*asks to run"):
        load_data(folder)
    assert not (tmp_path / "sprung").exists()


def test_svhn_labels_zero_as_ten(tmp_path):
    for name, pixels in (("train", OTHERS), ("test", PIXELS)):
        content = {"X": pixels.transpose(1, 2, 3, 0), "y": np.where(LABELS == 0, 10, LABELS)[:, None]}
        scipy.io.savemat(tmp_path / f"{name}_32x32.mat", content)
    assert_holds_the_pixels(load_data(tmp_path))


def test_fashion_mnist_downloads_once_with_checksums(server, monkeypatch, cli):
    folder, address = server
    remotes = []
    for remote in named.DOWNLOADS["fashion-mnist"]:
        pixels = OTHERS if "train" in remote.name else PIXELS
        array = pixels[..., 0] if "images" in remote.name else LABELS.astype(np.uint8)
        content = gzip.compress(
            bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        )
        (folder / remote.name).write_bytes(content)
        remotes.append(Remote(f"{address}/{remote.name}", "sha256:" + hashlib.sha256(content).hexdigest()))
    monkeypatch.setitem(named.DOWNLOADS, "fashion-mnist", tuple(remotes))
    assert (
        cli("score", "resnet18", "--proxy", "params", "--data", "fashion-mnist", "--json")["rows"][0][
            "params"
        ]
        == 11_172_810
    )
    shutil.rmtree(folder)
    dataset = load_data("Fashion_MNIST")
    assert_holds_the_pixels(dataset, PIXELS[..., :1])
    assert dataset.classes[1] == "Trouser"


@pytest.mark.parametrize(("served", "cause"), [(True, "checksum is wrong"), (False, "404")])
def test_a_failed_download_says_where_to_put_the_file(server, monkeypatch, tmp_path, served, cause):
    folder, address = server
    if served:
        (folder / "cifar.tar.gz").write_text("<html>")
    monkeypatch.setitem(named.DOWNLOADS, "cifar10", (Remote(f"{address}/cifar.tar.gz", "md5:" + "0" * 32),))
    with pytest.raises(
        UsageError, match=f"{cause}.*save it as {tmp_path}/cache/downloads/cifar10/cifar.tar.gz"
    ):
        load_data("cifar10")
    assert not list((tmp_path / "cache").rglob("*.gz"))


def test_archives_cannot_write_outside_their_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("../" * 20 + str(tmp_path / "sprung").lstrip("/"), "x")
    with pytest.raises(UsageError, match="outside its folder"):
        load_data(tmp_path / "up.zip")
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/sprung"), io.BytesIO())
    with pytest.raises(UsageError, match="no images"):
        load_data(tmp_path / "link.tar")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("layout", ["archives", "kaggle", "folders"])
def test_imagenet(tmp_path, layout):
    root, ids, order = tmp_path / "imagenet", ["n02119789", "n01440764"], [1, 0, 1]
    base = {"archives": tmp_path / "loose", "kaggle": root / "ILSVRC/Data/CLS-LOC", "folders": root}[layout]
    for level, wnid in enumerate(ids):
        for number in range(3):
            write_picture(
                base / "train" / wnid / f"{wnid}_{number}.JPEG", (250 * level,) * 3, (30, 20 + number)
            )
    for number, level in enumerate(order, start=1):
        write_picture(
            base / "val" / (ids[level] * (layout == "folders")) / f"ILSVRC2012_val_{number:08}.JPEG",
            (250 * level,) * 3,
        )
    if layout == "kaggle":
        lines = [
            f"ILSVRC2012_val_{number:08},{ids[level]} 1 2 3 4" for number, level in enumerate(order, start=1)
        ]
        (root / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *lines]))
    if layout == "archives":
        kit = base / "ILSVRC2012_devkit_t12/data"
        kit.mkdir(parents=True)
        (kit / "ILSVRC2012_validation_ground_truth.txt").write_text(
            "".join(f"{level + 1}\n" for level in order)
        )
        synsets = np.array([(1, ids[0]), (2, ids[1])], dtype=[("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat(kit / "meta.mat", {"synsets": synsets})
        for wnid in ids:
            shutil.make_archive(base / "tars" / wnid, "tar", base / "train" / wnid)
        shutil.make_archive(root / "ILSVRC2012_img_train", "tar", base / "tars")
        shutil.make_archive(root / "ILSVRC2012_img_val", "tar", base / "val")
        shutil.make_archive(root / "ILSVRC2012_devkit_t12", "gztar", base, "ILSVRC2012_devkit_t12")
    dataset = load_data(root)
    assert (dataset.classes, dataset.image_shape, len(dataset.test)) == (sorted(ids), (3, 224, 224), 3)
    for split in (dataset.train, dataset.test):
        assert (split.pixels().mean(axis=(1, 2, 3)) < 128).tolist() == split.labels.tolist()


def test_tiny_imagenet_layout(tmp_path):
    for level, wnid in enumerate(["n02", "n01"]):
        for number in range(3):
            write_picture(
                tmp_path / "train" / wnid / "images" / f"{number}.JPEG", (250 * level,) * 3, (30, 20 + number)
            )
        write_picture(tmp_path / "val/images" / f"val_{level}.JPEG", (250 * level,) * 3)
    (tmp_path / "wnids.txt").write_text("n02\nn01\n")
    (tmp_path / "val/val_annotations.txt").write_text(
        "val_0.JPEG\tn02\t0\t0\t1\t1\nval_1.JPEG\tn01\t0\t0\t1\t1\n"
    )
    test = load_data(tmp_path).test
    assert (test.pixels().mean(axis=(1, 2, 3)) < 128).tolist() == test.labels.tolist()


def test_real_samples(inputs):
    root = inputs / "data/tiny-imagenet-200"
    tiny, ids = load_data(root), sorted((root / "wnids.txt").read_text().split())
    assert (tiny.image_shape, len(tiny.train) + len(tiny.validation), tiny.classes[0]) == (
        (3, 64, 64),
        200,
        "Egyptian cat",
    )
    rows = [line.split() for line in (root / "val/val_annotations.txt").read_text().splitlines()]
    expected = {
        Image.open(root / "val/images" / row[0]).convert("RGB").tobytes(): ids.index(row[1]) for row in rows
    }
    assert {
        image.tobytes(): label for image, label in zip(tiny.test.pixels(), tiny.test.labels, strict=True)
    } == expected
    cifar = load_data(inputs / "data/cifar100")
    assert (len(cifar.classes), cifar.classes[0]) == (100, "apple")
    assert (cifar.test.labels == np.load(inputs / "data/cifar100/test.npz")["labels"]).all()


@pytest.mark.parametrize(
    "form", [lambda x: x / 255, lambda x: x.transpose(0, 3, 1, 2), lambda x: x.astype(np.int64)]
)
def test_npz_in_other_forms(tmp_path, form):
    for name, pixels in (("train", OTHERS), ("test", PIXELS)):
        np.savez(tmp_path / name, images=form(pixels), labels=LABELS[:, None].astype(float))
    assert_holds_the_pixels(load_data(tmp_path))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "test.npz is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "test.npz is not a readable"),
        (lambda path: np.savez(path, x=PIXELS), "images and labels, but holds x"),
        (lambda path: np.savez(path, images=PIXELS, labels=LABELS[:3]), "20 images but labels"),
        (lambda path: np.savez(path, images=PIXELS / 64 - 2, labels=LABELS), "pixels from -2"),
        (lambda path: np.savez(path, images=PIXELS, labels=LABELS), "but test images of"),
        (lambda path: np.savez(path, images=np.array([{}]), labels=LABELS), "not a readable"),
    ],
)
def test_bad_npz_files(tmp_path, spoil, cause):
    spoil(write_npz(tmp_path) / "test.npz")
    with pytest.raises(UsageError, match=cause):
        load_data(tmp_path)
