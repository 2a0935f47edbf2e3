import io
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pooch
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from robustnas import UsageError, load_data
from robustnas.core.downloads import Remote, fetch
from robustnas.data.batches import image_count, labelled_batches
from robustnas.data.evaluation import load_for_evaluation
from robustnas.data.layouts import npz
from tests.data.numbered import NAMES, assert_labelled, numbers_in, pixels_of, placed

IMAGES, LABELS = np.stack([pixels_of(number) for number in range(30)]), np.arange(30) % 2
FLOATS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255
PARTS = {"train": slice(18), "val": slice(18, 22), "test": slice(22, 30)}
GIVEN = {n: "train" if n < 18 else "validation" if n < 22 else "test" for n in range(30)}


@pytest.mark.parametrize("keys", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "{}Y")])
@pytest.mark.parametrize("bundled", [True, False])
def test_arrays_for_all_splits(tmp_path, keys, bundled):
    arrays = {
        key.format(name): array[part]
        for name, part in PARTS.items()
        for key, array in zip(keys, (IMAGES, LABELS[:, None]), strict=True)
    }
    if bundled:
        np.savez_compressed(tmp_path / "all", **arrays)
    for key, array in {} if bundled else arrays.items():
        np.save(tmp_path / key, array)
    dataset = load_data(tmp_path)
    assert_labelled(dataset, 30, "01")
    assert placed(dataset) == GIVEN


@pytest.mark.parametrize("keys", [("x", "y"), ("image", "label"), ("arr_0", "arr_1")])
@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.eye(2)[LABELS], "01"),
        (np.array(NAMES)[LABELS], NAMES),
        (np.array(NAMES, "S")[LABELS], NAMES),
        (LABELS + 1, "12"),
        (LABELS + 2019, ("2019", "2020")),
    ],
)
def test_a_file_for_each_split(tmp_path, keys, labels, classes):
    for name, part in PARTS.items():
        np.savez(tmp_path / name, **dict(zip(keys, (IMAGES[part], labels[part]), strict=True)))
    dataset = load_data(tmp_path)
    assert_labelled(dataset, 30, classes)
    assert placed(dataset) == GIVEN


def test_an_outside_model_keeps_its_class_numbers(tmp_path):
    np.savez(tmp_path / "test", images=IMAGES, labels=3 + 2 * LABELS)
    assert load_for_evaluation(tmp_path).test.labels.tolist() == (3 + 2 * LABELS).tolist()


@pytest.mark.parametrize(
    ("shape", "read_as"),
    [
        ((4, 16, 16), (4, 16, 16)),
        ((16, 16, 4), (4, 16, 16)),
        ((13, 8, 8), (13, 8, 8)),
        ((2, 5, 7), (2, 5, 7)),
    ],
)
def test_where_the_channels_are(shape, read_as):
    images = np.random.default_rng(0).integers(256, size=(30, *shape), dtype=np.uint8)
    assert load_data((images, LABELS)).image_shape == read_as


def test_a_cube_is_ambiguous(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(30, 8, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "a", x_train=images[:20], y_train=LABELS[:20], x_test=images[20:], y_test=LABELS[20:])
    with pytest.raises(UsageError, match=r"channels=first.*channels=last"):
        load_data(tmp_path)
    assert (load_data(f"{tmp_path}:channels=first").test.tensors()[0] * 255).round().tolist() == images[
        20:
    ].tolist()


def test_deep_arrays_share_one_scale():
    train, test = np.random.default_rng(0).integers(4096, size=(2, 30, 5, 5), dtype=np.uint16)
    dataset = load_data({"train": (train, LABELS), "test": (test // 20, LABELS)})
    assert dataset.scale == (0, 4095)
    assert (dataset.test.pixels()[..., 0] == np.rint(test // 20 / 4095 * 255)).all()


def test_a_chosen_scale_stretches_bytes(tmp_path):
    images = np.random.default_rng(0).integers(2, size=(30, 6, 6), dtype=np.uint8)
    np.savez(tmp_path / "masks", images=images, labels=LABELS)
    assert "very dark" in load_data(tmp_path).warnings[-1]
    assert set(load_data(f"{tmp_path}:scale=1").train.pixels().flat) == {0, 255}


def test_resized_arrays_keep_their_splits():
    resized = load_data((IMAGES, LABELS), image_size="4x9")
    assert (resized.image_shape, placed(resized)) == ((3, 4, 9), placed(load_data((IMAGES, LABELS))))


class Pictures(torch.utils.data.Dataset):
    classes = NAMES

    def __len__(self):
        return 30

    def __getitem__(self, index):
        return Image.fromarray(pixels_of(index, side=70 + index)), index % 2


class Stream(IterableDataset):
    def __iter__(self):
        return ({"image": image, "label": label} for image, label in zip(FLOATS, LABELS, strict=True))


@pytest.mark.parametrize(
    "data",
    [
        (IMAGES, LABELS),
        (FLOATS, torch.from_numpy(LABELS)),
        (list(IMAGES), list(LABELS)),
        TensorDataset(FLOATS, torch.from_numpy(LABELS)),
        DataLoader(TensorDataset(FLOATS, torch.from_numpy(LABELS)), batch_size=4, shuffle=True),
        Stream(),
    ],
)
def test_data_in_memory(data):
    dataset = load_data(data)
    assert_labelled(dataset, 30, "01")
    assert dataset.identity() == load_data((IMAGES[::-1], LABELS[::-1])).identity()


def test_a_dataset_of_pictures_keeps_its_names_and_given_splits():
    dataset = load_data({"train": Subset(Pictures(), range(22)), "test": Subset(Pictures(), range(22, 30))})
    assert_labelled(dataset, 30)
    assert (dataset.image_shape, numbers_in(dataset.test)) == ((3, 64, 64), list(range(22, 30)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TensorDataset(4 * FLOATS - 2, torch.from_numpy(LABELS)), r"pixels from -2 to 1\.1"),
        (TensorDataset(FLOATS), r"must be \(image, label\)"),
        ((IMAGES, np.ones((30, 2))), "row 0 is not one-hot"),
        ((IMAGES, LABELS / 2), "whole numbers"),
        (IMAGES, "not ndarray"),
    ],
)
def test_bad_data_in_memory(data, cause):
    with pytest.raises(UsageError, match=cause):
        load_data(data)


@pytest.mark.parametrize("loader_size", [None, 1, 7, 50])
def test_batches_are_exact_whatever_the_loader(loader_size):
    images = torch.rand(30, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    source = TensorDataset(images, torch.arange(30))
    source = DataLoader(source, batch_size=loader_size) if loader_size else source
    batches = list(labelled_batches(source, 8))
    assert ([len(labels) for _, labels in batches], image_count(source)) == ([8, 8, 8, 6], 30)
    assert torch.equal(torch.cat([batch[0] for batch in batches]), images)
    assert torch.cat([batch[1] for batch in batches]).tolist() == list(range(30))


def test_arrays_that_cannot_be_held_are_refused_from_their_header(tmp_path, monkeypatch):
    np.savez(tmp_path / "real", images=IMAGES, labels=LABELS)
    with zipfile.ZipFile(tmp_path / "claim.npz", "w") as archive:
        for name in ("images", "labels"):
            header = {"descr": "|u1", "fortran_order": False, "shape": (40_000_000, 32, 32, 3)}
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(UsageError, match="claims 114 GiB"):
        load_data(tmp_path / "claim.npz")
    monkeypatch.setattr(npz, "memory_bytes", lambda: IMAGES.nbytes)
    with pytest.raises(UsageError, match="over the limit"):
        load_data(tmp_path / "real.npz")


@pytest.mark.parametrize("name", ["bomb.zip", "bomb.tgz"])
def test_an_archive_that_expands_too_much_leaves_nothing(tmp_path, monkeypatch, name):
    monkeypatch.setenv("ROBUSTNAS_CACHE", str(tmp_path / "cache"))
    zeros = bytes(2**20)
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for number in range(40):
                archive.writestr(f"a/{number}.png", zeros)
    else:
        with tarfile.open(tmp_path / name, "w:gz", compresslevel=1) as archive:
            for number in range(40):
                member = tarfile.TarInfo(f"a/{number}.png")
                member.size = len(zeros)
                archive.addfile(member, io.BytesIO(zeros))
    with pytest.raises(UsageError, match="limit of 100 times its size"):
        load_data(tmp_path / name)
    assert not list((tmp_path / "cache").rglob("*.png"))


def test_callers_at_the_same_time_download_once(server, monkeypatch):
    folder, address = server
    (folder / "set.bin").write_bytes(b"pixels")
    remote = Remote(f"{address}/set.bin", "sha256:" + pooch.file_hash(str(folder / "set.bin")))
    download, calls = pooch.HTTPDownloader.__call__, []

    def slowly(*arguments):
        calls.append(arguments)
        time.sleep(0.2)  # long enough for every caller to find the file missing
        return download(*arguments)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", slowly)
    with ThreadPoolExecutor(3) as threads:
        folders = list(threads.map(lambda _: fetch("set", (remote,)), range(3)))
    assert (len(calls), (folders[2] / "set.bin").read_bytes()) == (1, b"pixels")
