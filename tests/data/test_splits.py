import json
import shutil

import numpy as np
import pytest
from PIL import Image

import robustnas
from robustnas import UsageError, load_data
from robustnas.core.files import jsonable
from robustnas.core.seeds import derive_rng
from robustnas.data.dataset import Split, hold_out
from robustnas.data.evaluation import load_for_evaluation
from robustnas.data.provenance import DataRecord
from tests.data.numbered import NAMES, fill, numbers_in, pixels_of, placed, write

PATTERN = "{name}/{number}.png"


def test_adding_images_moves_only_those_that_filled_a_split_of_a_small_class(tmp_path):
    before = placed(load_data(fill(tmp_path, PATTERN, range(12))))
    after = placed(load_data(fill(tmp_path, PATTERN, range(12, 200))))
    assert sum(after[number] != role for number, role in before.items()) <= 4
    later = placed(load_data(fill(tmp_path, PATTERN, range(200, 250))))
    assert after.items() <= later.items()


def test_a_split_does_not_depend_on_the_cache_or_the_image_size(tmp_path, monkeypatch):
    load_data(fill(tmp_path / "set", PATTERN, range(8)))
    kept = placed(load_data(fill(tmp_path / "set", PATTERN, range(8, 60))))
    monkeypatch.setenv("ROBUSTNAS_CACHE", str(tmp_path / "cache"))
    assert placed(load_data(tmp_path / "set", image_size=80)) == kept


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


@pytest.fixture
def remembered(tmp_path):
    dataset = load_data(fill(tmp_path / "own", PATTERN, range(60)))
    return placed(dataset), [DataRecord(**json.loads(json.dumps(jsonable(DataRecord.of(dataset)))))]


def test_a_model_is_evaluated_on_its_own_test_pictures_after_more_are_added(tmp_path, remembered):
    roles, records = remembered
    fill(tmp_path / "own", PATTERN, range(60, 90))
    chosen = load_for_evaluation(None, records, image_size=4)
    old = {number for number in numbers_in(chosen.test) if number < 60}
    assert old == {number for number, role in roles.items() if role == "test"}
    assert (chosen.split, chosen.left_out, len(old) < len(chosen.test) < len(old) + 15) == ("test", 0, True)


def test_a_new_folder_is_used_whole_but_for_what_the_model_saw(tmp_path, remembered):
    roles, records = remembered
    chosen = load_for_evaluation(fill(tmp_path / "new", "{name}/n{number}.tif", range(40, 120)), records)
    unseen = [number for number in range(40, 120) if roles.get(number, "test") == "test"]
    assert (sorted(numbers_in(chosen.test)), chosen.left_out) == (unseen, 80 - len(unseen))
    assert f"Left out {chosen.left_out} images" in chosen.warnings[0]
    first = load_for_evaluation(tmp_path / "new", records, images=30)
    assert numbers_in(first.test) == numbers_in(chosen.test.limited(30))
    assert len(load_for_evaluation(tmp_path / "new").test) == 80
    arrays = np.stack([pixels_of(number) for number in range(40, 120)]), np.arange(80) % 2
    assert load_for_evaluation(arrays, records).left_out == chosen.left_out


@pytest.mark.parametrize("split", ["train", "validation", "test", "all"])
def test_a_split_that_is_asked_for(remembered, split):
    roles, records = remembered
    for data in (None, load_data(records[0].location)):
        chosen = load_for_evaluation(data, records, split=split)
        assert set(numbers_in(chosen.test)) == {n for n, role in roles.items() if split in (role, "all")}
        assert any("trained on" in text for text in chosen.warnings) == (split in ("train", "all"))


def test_nothing_is_measured_on_training_pictures_alone(tmp_path, remembered):
    roles, records = remembered
    fill(tmp_path / "seen", PATTERN, [number for number, role in roles.items() if role == "train"])
    with pytest.raises(UsageError, match="trained or validated on all"):
        load_for_evaluation(tmp_path / "seen", records)
    shutil.rmtree(tmp_path / "own")
    with pytest.raises(UsageError, match="no longer there"):
        load_for_evaluation(None, records)
