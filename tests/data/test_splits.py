import json
import shutil

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image

import robustnas
from robustnas import UsageError, load_data
from robustnas.core.files import jsonable
from robustnas.core.seeds import derive_rng
from robustnas.data.dataset import Split, hold_out
from robustnas.data.evaluation import load_for_evaluation
from robustnas.data.loading import split_as_trained
from robustnas.data.provenance import DataRecord
from tests.data.numbered import NAMES, fill, numbers_in, pixels_of, placed, write

PATTERN = "{name}/{number}.png"
EDIT = st.tuples(
    st.sampled_from(["add", "delete", "delete a test image", "rename", "copy"]), st.integers(0, 99)
)


@settings(max_examples=25, phases=[Phase.explicit, Phase.generate])
@example(6, [("delete", 0), ("delete", 0), ("add", 0)])
@given(st.integers(6, 30), st.lists(EDIT, min_size=1, max_size=6))
def test_no_edit_makes_a_training_picture_a_test_picture(tmp_path_factory, count, edits):
    root = fill(tmp_path_factory.mktemp("edited"), PATTERN, range(count))
    files = {path: int(path.stem) for path in sorted(root.rglob("*.png"))}
    before = placed(load_data(root))
    trained = {number for number, role in before.items() if role == "train"}
    for step, (edit, choice) in enumerate(edits, start=100):
        tested = [path for path, number in files.items() if before.get(number) == "test"]
        candidates = tested if edit == "delete a test image" and tested else list(files)
        path = candidates[choice % len(candidates)]
        if edit == "add":
            files[write(path.with_stem(str(step)), step)] = step
        elif edit == "copy":
            files[shutil.copy(path, path.with_stem(f"copy {step}"))] = files[path]
        elif edit == "rename":
            files[path.rename(path.with_stem(f"0 {step}"))] = files.pop(path)
        else:
            path.unlink()
            del files[path]
        try:
            after = placed(load_data(root))
        except UsageError as error:
            assert "too small" in str(error) or "two or more classes" in str(error)
            continue
        assert not [number for number in trained if after.get(number) == "test"]
        if not edit.startswith("delete"):
            assert all(before.get(number, role) == role for number, role in after.items()) or len(after) < 6
        trained |= {number for number, role in after.items() if role == "train"}
        before = after


def test_content_alone_decides_in_classes_of_a_fair_size(tmp_path):
    whole = load_data(fill(tmp_path / "whole", PATTERN, range(400)))
    part = load_data(fill(tmp_path / "part", "{name}/x{number}.bmp", range(100, 450)))
    assert all(placed(whole)[number] == role for number, role in placed(part).items() if number < 400)
    assert (len(whole.test), len(whole.validation)) == pytest.approx((80, 32), rel=0.3)
    assert all(5 < split.labels[:20].sum() < 15 for split in whole.splits.values())
    assert whole.warnings == []


def test_renaming_changes_no_fingerprint(tmp_path):
    first, second = (
        load_data(fill(tmp_path / name, pattern, range(30)))
        for name, pattern in (("a", PATTERN), ("b", "{name}/more/{number:03}.png"))
    )
    assert first.identity() == second.identity()


def test_copies_stay_together_whatever_their_metadata(tmp_path):
    rng, exif = np.random.default_rng(0), Image.Exif()
    exif[0x013B] = "an artist"
    for number in range(30):
        (folder := tmp_path / NAMES[number % 2]).mkdir(exist_ok=True)
        picture = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
        picture.save(folder / f"{number}.jpg")
        picture.save(folder / f"{number} tagged.jpg", exif=exif, comment="seen")
    for split in load_data(tmp_path).splits.values():
        assert set(np.unique(split.pixels(), axis=0, return_counts=True)[1]) == {2}


def test_classes_of_three_reach_every_split():
    dataset = load_data((np.stack([pixels_of(number) for number in range(600)]), np.arange(600) % 200))
    assert all(sorted(split.labels) == list(range(200)) for split in dataset.splits.values())


def test_hold_out_equals_its_definition():
    labels = np.random.default_rng(0).integers(30, size=400)
    order = derive_rng(7, "hold out", 0.1).permutation(400)
    held = set()
    for label in range(30):
        members = [place for place in order if labels[place] == label]
        held |= set(members[: min(max(round(0.1 * len(members)), 1), len(members) - 1)])
    rest, cut = hold_out(Split.of(np.zeros((400, 1, 1, 1), np.uint8), labels), 0.1, 5_000, 7)
    assert cut.rows.tolist() == [place for place in order if place in held]
    assert rest.rows.tolist() == sorted(set(range(400)) - held)


@pytest.mark.parametrize(("folder", "role"), [("train", "train"), ("val", "validation"), ("test", "test")])
def test_a_resume_is_refused_if_one_picture_changed(tmp_path, folder, role):
    for start, part in enumerate(("train", "val", "test")):
        fill(tmp_path / "set" / part, PATTERN, range(10 * start, 10 * start + 10))
    options = {"data": tmp_path / "set", "out": tmp_path / "out"}
    robustnas.score_archs(["small-resnet"], "params", **options)
    write(next((tmp_path / "set" / folder).rglob("*.png")), 999)
    with pytest.raises(UsageError, match=rf"the images changed.*\({role}\)"):
        robustnas.score_archs(["small-resnet"], "params", **options)


def test_a_fingerprint_covers_every_image():
    images = np.random.default_rng(0).integers(256, size=(5_000, 2, 2, 1), dtype=np.uint8)
    before = Split.of(images, [0] * 5_000).fingerprint()
    images[1_234, 0, 0] += 1
    assert Split.of(images, [0] * 5_000).fingerprint() != before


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
    assert not today.train.matches(old["train"])
    for dataset in (
        load_data(root, reader="1"),
        load_data(today, reader="1"),
        split_as_trained(today, old["train"]),
    ):
        assert jsonable(dataset.identity()) == old
    record = DataRecord(reader="1", train_fingerprint=old["train"])
    assert load_for_evaluation(root, [record]).test.matches(old["test"])


def test_an_old_model_on_other_pictures(tmp_path):
    root = old_layout(tmp_path / "set", "folders")
    record = DataRecord(name=str(root), reader="1", train_fingerprint=OLD_IDENTITIES["folders"]["train"])
    assert load_for_evaluation(None, [record]).test.matches(OLD_IDENTITIES["folders"]["test"])
    assert len(load_for_evaluation(fill(tmp_path / "new", PATTERN, range(100, 180)), [record]).test) == 80
    fill(root, PATTERN, range(30, 35))
    assert "images changed" in load_for_evaluation(root, [record]).warnings[-1]


@pytest.fixture
def cached_in_folder(tmp_path):
    dataset = load_data(fill(tmp_path / "own", PATTERN, range(60)))
    return placed(dataset), [DataRecord(**json.loads(json.dumps(jsonable(DataRecord.of(dataset)))))]


def test_a_model_is_evaluated_on_its_own_test_pictures_after_more_are_added(tmp_path, cached_in_folder):
    roles, records = cached_in_folder
    fill(tmp_path / "own", PATTERN, range(60, 90))
    chosen = load_for_evaluation(None, records, image_size=4)
    old = {number for number in numbers_in(chosen.test) if number < 60}
    assert old == {number for number, role in roles.items() if role == "test"}
    assert (chosen.split, chosen.left_out, len(old) < len(chosen.test) < len(old) + 15) == ("test", 0, True)


def test_a_new_folder_is_used_whole_but_for_what_the_model_saw(tmp_path, cached_in_folder):
    roles, records = cached_in_folder
    chosen = load_for_evaluation(fill(tmp_path / "new", "{name}/n{number}.tif", range(40, 120)), records)
    unseen = [number for number in range(40, 120) if roles.get(number, "test") == "test"]
    assert (sorted(numbers_in(chosen.test)), chosen.left_out) == (unseen, 80 - len(unseen))
    assert f"Left out {chosen.left_out} images" in chosen.warnings[0]
    first = load_for_evaluation(tmp_path / "new", records, images=30)
    assert numbers_in(first.test) == numbers_in(chosen.test)[:30]
    assert len(load_for_evaluation(tmp_path / "new").test) == 80
    arrays = np.stack([pixels_of(number) for number in range(40, 120)]), np.arange(80) % 2
    assert load_for_evaluation(arrays, records).left_out == chosen.left_out


@pytest.mark.parametrize("split", ["train", "validation", "test", "all"])
def test_a_split_that_is_asked_for(cached_in_folder, split):
    roles, records = cached_in_folder
    for data in (None, load_data(records[0].location)):
        chosen = load_for_evaluation(data, records, split=split)
        assert set(numbers_in(chosen.test)) == {n for n, role in roles.items() if split in (role, "all")}
        assert any("trained on" in text for text in chosen.warnings) == (split in ("train", "all"))


def test_nothing_is_measured_on_training_pictures_alone(tmp_path, cached_in_folder):
    roles, records = cached_in_folder
    fill(tmp_path / "seen", PATTERN, [number for number, role in roles.items() if role == "train"])
    with pytest.raises(UsageError, match="trained or validated on all"):
        load_for_evaluation(tmp_path / "seen", records)
    shutil.rmtree(tmp_path / "own")
    with pytest.raises(UsageError, match="no longer there"):
        load_for_evaluation(None, records)
