"""Nothing that was trained on is tested; subsets are fair; mirroring follows the images."""

import json

import numpy as np
import pytest
from PIL import Image

from robustnas import UsageError, load_data
from robustnas.core.files import jsonable
from robustnas.core.notices import collecting
from robustnas.data.dataset import Split
from robustnas.data.evaluation import load_for_evaluation
from robustnas.data.extra_data import with_extra_data
from robustnas.data.provenance import DataRecord
from robustnas.data.training_data import data_for
from tests.data.numbered import NAMES, save, scene, write_clips

CLIPS = "{name}/v{clip}_{frame}.png"


def record_of(dataset):
    return DataRecord(**json.loads(json.dumps(jsonable(DataRecord.of(dataset).for_export()))))


def write_scenes(root, numbers, extension="png", change=lambda image: image):
    for number in numbers:
        save(root / NAMES[number % 2] / f"{number}.{extension}", change(scene(number, 48)))
    return root


def numbers_of(split):
    return {int(name.rpartition("/")[2].partition(".")[0]) for name in split.file_names()}


def test_near_copies_leave_a_given_test_split_for_every_model(tmp_path):
    write_scenes(tmp_path / "train", range(40))
    write_scenes(tmp_path / "test", range(30, 50), "jpg", lambda image: image.resize((40, 40)))
    dataset = load_data(tmp_path, image_size=32)
    outside, own = (load_for_evaluation(tmp_path, each, image_size=32) for each in ([], [record_of(dataset)]))
    for each in (dataset, outside, own):
        assert (numbers_of(each.test), each.left_out) == ({*range(40, 50)}, 10)


@pytest.mark.parametrize("turn", [None, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.ROTATE_270])
def test_an_exported_record_knows_other_versions_of_its_images(tmp_path, turn):
    dataset = load_data(write_scenes(tmp_path / "own", range(60)))
    record = record_of(dataset)
    assert str(tmp_path.name) not in json.dumps(jsonable(record))
    assert len(json.dumps(jsonable(record))) < 200 + 30 * 60
    assert numbers_of(load_for_evaluation(tmp_path / "own", [record]).test) == numbers_of(dataset.test)
    write_scenes(
        tmp_path / "new",
        range(120),
        "jpg",
        lambda i: (i.crop((3, 1, 46, 48)) if turn is None else i.transpose(turn)).resize((40, 40)),
    )
    fresh = numbers_of(dataset.test) | {*range(60, 120)}
    assert numbers_of(load_for_evaluation(tmp_path / "new", [record], image_size=48).test) == fresh
    tuned = data_for(tmp_path / "new", record, dataset.image_shape, dataset.resizing)
    assert numbers_of(tuned.test) == numbers_of(load_data(tmp_path / "new").test) & fresh


def clips_of(split):
    return {int(name.split("v")[1].split("_")[0]) for name in split.file_names()}


def test_a_record_knows_new_views_of_its_objects_but_not_their_namesakes(tmp_path):
    write_clips(tmp_path / "own", CLIPS, range(40), range(3))
    dataset = load_data(tmp_path / "own")
    write_clips(tmp_path / "later", CLIPS, range(50), [9])
    chosen = load_for_evaluation(tmp_path / "later", [record_of(dataset)])
    assert clips_of(chosen.test) == clips_of(dataset.test) | {*range(40, 50)}
    for clip in range(40):
        save(tmp_path / "others" / CLIPS.format(name=NAMES[clip % 2], clip=clip, frame=0), scene(1000 + clip))
    assert len(load_for_evaluation(tmp_path / "others", [record_of(dataset)]).test) == 40


def test_a_record_outlasts_further_training(tmp_path):
    first, second = (load_data(write_scenes(tmp_path / f"{at}", range(at, at + 40))) for at in (0, 40))
    record = record_of(second).after(record_of(first))
    chosen = load_for_evaluation(write_scenes(tmp_path / "all", range(80), "jpg"), [record], image_size=48)
    assert numbers_of(chosen.test) == numbers_of(first.test) | numbers_of(second.test)


def test_test_images_in_extra_data_are_never_tested(tmp_path):
    dataset = load_data(write_scenes(tmp_path / "set", range(100)))
    leaked, clean = dataset.test.subset(slice(6)), dataset.test.subset(slice(6, None))
    images = np.concatenate([leaked.pixels()[:3], leaked.pixels()[3:, :, ::-1], [scene(500, 48)]])
    np.savez(tmp_path / "extra", image=images, label=[*leaked.labels, 0])
    with collecting() as notices:
        kept, extra = with_extra_data(tmp_path / "extra.npz", dataset)
    assert (numbers_of(kept.test), len(extra.split)) == (numbers_of(clean), 7)
    assert "6 test images" in notices.warnings[0]
    assert numbers_of(load_for_evaluation(tmp_path / "set", [record_of(kept)]).test) == numbers_of(clean)
    np.savez(tmp_path / "every", image=dataset.test.pixels(), label=dataset.test.labels)
    with pytest.raises(UsageError, match="all the test images"):
        with_extra_data(tmp_path / "every.npz", dataset)


@pytest.mark.parametrize("hashed", [False, True])
def test_a_subset_of_sorted_images_is_a_nested_sample_of_every_class(hashed):
    labels = np.repeat([0, 1, 2], [700, 290, 10])
    split = Split.of(np.random.default_rng(0).integers(256, size=(1000, 2, 2, 3), dtype=np.uint8), labels)
    split = Split(split.store, split.rows, labels, split.hashes()) if hashed else split
    assert sorted(split.limited(3).labels) == [0, 1, 2]
    assert np.bincount(split.limited(100).labels).tolist() == [70, 29, 1]
    assert split.limited(20).rows.tolist() == split.limited(100).rows[:20].tolist()
    assert np.median(split.limited(100).rows[split.limited(100).labels == 0]) == pytest.approx(350, abs=120)
    assert split.limited(None) is split.limited(1000) is split


def shapes(kinds):
    """Each class is one outline, at a random place among noise."""
    rng, labels = np.random.default_rng(0), np.arange(80 * len(kinds)) % len(kinds)
    images = [np.roll(np.pad(kinds[label], 4), rng.integers(-2, 3, 2), (0, 1)) for label in labels]
    return (150 * np.stack(images) + rng.integers(100, size=(len(labels), 20, 20))).astype(np.uint8), labels


WEDGE = np.abs(np.arange(12) - 5.5)[:, None] < np.arange(12) / 2


def test_mirroring_is_off_only_where_it_changes_a_class():
    left, down, right, up = (np.rot90(WEDGE, turn) for turn in range(4))
    arrows = load_data(shapes([left, down, right, up]))
    assert (arrows.flips, sorted(c for c in arrows.flip_reason if c.isdigit())) == (False, ["0", "2"])
    assert load_data(shapes([up, down])).flips


def test_loading_does_not_test_mirroring_and_the_answer_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTNAS_CACHE", str(tmp_path))
    calls, data = [], shapes([WEDGE, WEDGE.T])
    monkeypatch.setattr(
        "robustnas.data.dataset.decide_mirroring", lambda *_: calls.append(1) or (False, "why")
    )
    first = load_data(data)
    assert not calls
    assert (first.flips, load_data(data).flip_reason, len(calls)) == (False, "why", 1)
