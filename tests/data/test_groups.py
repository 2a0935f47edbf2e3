"""Copies, and views of one object, stay in one split. Strangers do not."""

import csv
import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from robustnas import UsageError, describe_data, load_data
from robustnas.data.layouts.columns import cell_key
from robustnas.data.thumbnails import Thumbnails, components
from tests.data.numbered import NAMES, frame_of, save, scene, write_clips


def split_of(dataset):
    return {name: role for role, split in dataset.splits.items() for name in split.file_names()}


def assert_kept_together(dataset, objects):
    """No object is in two splits, and few are merged with others."""
    assert len({(objects[name], role) for name, role in split_of(dataset).items()}) == len(
        {*objects.values()}
    )
    assert len({*dataset.inventory.groups}) > 0.6 * len({*objects.values()})


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


COPIES = {
    "recompressed": recompressed,
    "smaller": lambda image: image.resize((40, 36), Image.Resampling.LANCZOS),
    "cropped": lambda image: image.crop((5, 2, 62, 60)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "tilted": lambda image: image.rotate(8, Image.Resampling.BILINEAR),
    "grey": lambda image: image.convert("L"),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_are_found_from_the_pixels_alone(tmp_path, kind):
    objects = {}
    for number in range(30):
        for version, image in enumerate((scene(number, 64), COPIES[kind](scene(number, 64)))):
            name = f"{NAMES[number % 2]}/{np.random.default_rng((number, version)).bytes(4).hex()}.png"
            save(tmp_path / name, image)
            objects[name] = number
    dataset = load_data(f"{tmp_path}:group=none")
    assert_kept_together(dataset, objects)
    assert "30 groups, by copies" in dataset.layout


@pytest.mark.parametrize(
    ("pattern", "rule"),
    [
        ("{name}/v{clip}_{frame}.png", "part of the file name"),
        ("{name}/{code}-cam{frame}-P{clip:03}.png", "part of the file name"),
        ("{name}/s{clip}f{frame}.png", "part of the file name"),
        ("{name}/visit {clip}/{code}.png", "subfolder"),
        ("{name}/IMG_{number}.png", "runs of a number"),
        ("{name}/{code}_{number}.png", "runs of a number"),
    ],
)
def test_views_of_one_object_are_grouped_by_whatever_names_them(tmp_path, pattern, rule):
    objects = write_clips(tmp_path, pattern)
    dataset = load_data(tmp_path)
    assert_kept_together(dataset, objects)
    assert rule in dataset.layout
    assert "120 groups" in load_data(f"{tmp_path}:group=none").layout


def write_table(root, objects, header="path,site,patient,label", patient="P{}"):
    rows = [
        f"{name},{'abc'[at % 3]},{patient.format(clip)},{NAMES[clip % 2]}"
        for at, (name, clip) in enumerate(objects.items())
    ]
    (root / "labels.csv").write_text("\n".join([header, *rows]))


def test_the_column_that_the_images_agree_with_is_chosen(tmp_path):
    write_table(tmp_path, objects := write_clips(tmp_path, "images/{code}.png"))
    dataset = load_data(tmp_path)
    assert_kept_together(dataset, objects)
    assert "24 groups, by the column 'patient'" in dataset.layout


def test_a_table_without_labels_still_groups_class_folders(tmp_path):
    objects = write_clips(tmp_path, "{name}/{code}.png")
    (tmp_path / "facts.csv").write_text("file,donor\n" + "".join(f"{n},D{c}\n" for n, c in objects.items()))
    assert_kept_together(load_data(tmp_path), objects)


def test_a_group_cell_means_the_same_however_it_is_typed(tmp_path):
    write_table(tmp_path, objects := write_clips(tmp_path, "images/{code}.png"), patient="{}")
    clean = split_of(load_data(f"{tmp_path}:group=patient"))
    forms = ("{}", "{}.0", " {}\u00a0")
    rows = [f"{n};{forms[at % 3].format(c)};{NAMES[c % 2]}" for at, (n, c) in enumerate(objects.items())]
    (tmp_path / "labels.csv").write_text(
        "\r\n".join(["My notes", "Path;PATIENT;Label", *rows[::-1]]), "utf-16"
    )
    assert split_of(load_data(f"{tmp_path}:group=patient")) == clean


@pytest.mark.parametrize("typed", ["12,345", "12 345", "12'345", "\uff11\uff12345"])
def test_separators_and_wide_digits_do_not_change_a_cell(typed):
    assert cell_key(typed) == cell_key("12345") != cell_key("12346")


def test_arrays_are_grouped_by_another_array(tmp_path):
    clips = np.arange(120) // 5
    images = np.stack([frame_of(clip, at) for at, clip in enumerate(clips)])
    np.savez(tmp_path / "set", images=images, labels=clips % 2, subject=clips)
    dataset = load_data(tmp_path / "set.npz")
    assert sum(len({*clips[split.rows]}) for split in dataset.splits.values()) == 24


def test_a_patient_in_two_classes_stays_in_one_split(tmp_path):
    objects = {}
    for patient in range(12):
        for frame in range(8):
            save(tmp_path / (name := f"{NAMES[frame % 2]}/p{patient}_{frame}.png"), frame_of(patient, frame))
            objects[name] = patient
    assert_kept_together(load_data(tmp_path), objects)


def test_numbering_that_starts_again_in_each_class_and_split_joins_nothing(tmp_path):
    for clip in range(32):
        for frame in range(4):
            folder = tmp_path / ("train", "test")[clip // 16] / NAMES[clip % 2]
            save(folder / f"{clip % 16 // 2}_{frame}.png", frame_of(clip, frame))
    dataset = load_data(tmp_path)
    assert (len(dataset.test), "32 groups" in dataset.layout) == (64, True)


def test_group_mates_leave_a_given_test_split(tmp_path):
    write_clips(tmp_path / "train", "{name}/v{clip}_{frame}.png", range(20))
    write_clips(tmp_path / "test", "{name}/v{clip}_{frame}.png", range(10, 26), range(5, 8))
    dataset = load_data(tmp_path)
    assert {int(name.split("v")[1][:2]) for name in dataset.test.file_names()} == {*range(20, 26)}
    assert dataset.left_out == 30
    assert "Left out 30 images" in dataset.warnings[0]


def test_a_test_split_of_nothing_new_is_refused_until_it_is_cut_again(tmp_path):
    pattern = "{name}/v{clip}_{frame}.png"
    objects = write_clips(tmp_path, f"train/{pattern}") | write_clips(
        tmp_path, f"test/{pattern}", frames=[7, 8]
    )
    with pytest.raises(UsageError, match=r"too few groups.*48 of its 48.*split=none"):
        load_data(tmp_path)
    assert_kept_together(load_data(f"{tmp_path}:split=none"), objects)


def test_a_pattern_groups_images_that_do_not_look_alike(tmp_path):
    objects = {f"{NAMES[n % 2]}/lot{n // 6}-{n}.png": n // 6 for n in range(90)}
    for number, name in enumerate(objects):
        save(tmp_path / name, scene(number))
    assert "90 groups" in load_data(tmp_path).layout
    assert_kept_together(load_data(rf"{tmp_path}:group=(?:lot)(\d+)"), objects)
    for setting, cause in (("batch", "matches none of its paths"), ("lot(", "nor a regular expression")):
        with pytest.raises(UsageError, match=cause):
            load_data(f"{tmp_path}:group={setting}")


def test_too_few_groups_give_no_figure(tmp_path):
    write_clips(tmp_path, "{name}/v{clip}_{frame}.png", range(4), range(20))
    with pytest.raises(UsageError, match=r"too few groups for a fair test.* 4 groups.*group=none"):
        load_data(tmp_path)
    assert any("too few groups" in text for text in describe_data(tmp_path).warnings)


def test_lighting_and_a_fixed_camera_are_not_objects(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(120):
        light = ("day", "night")[number // 2 % 2]
        pixels = np.asarray(scene(number % 2)) * (0.9 if light == "day" else 0.5) + rng.normal(
            8, 3, (32, 32, 3)
        )
        save(tmp_path / NAMES[number % 2] / f"{light}_{rng.bytes(4).hex()}.png", pixels.clip(0).astype("u1"))
    assert describe_data(tmp_path).groups > 100


def test_groups_keep_their_splits_as_clips_and_frames_are_added(tmp_path):
    pattern = "{name}/v{clip}_{frame}.png"
    write_clips(tmp_path, pattern, range(60), range(2))
    before = split_of(load_data(tmp_path))
    write_clips(tmp_path, pattern, range(80), range(2, 4))
    assert before.items() <= split_of(load_data(tmp_path)).items()


def test_components_equal_scipys():
    first, second = np.random.default_rng(0).integers(500, size=(2, 300))
    theirs = connected_components(coo_array((np.ones(300), (first, second)), (500, 500)), directed=False)[1]
    assert np.unique(components(500, first, second), return_inverse=True)[1].tolist() == theirs.tolist()


@pytest.mark.parametrize("side", [20, 90])
def test_an_arrays_thumbnail_is_that_of_its_file(side):
    expected = np.asarray(scene(0, side).resize((32, 32), Image.Resampling.BILINEAR).convert("L"), int)
    assert np.abs(Thumbnails.of([np.asarray(scene(0, side))[None]]).grey[0] - expected).max() <= 1


@pytest.mark.slow
def test_real_objects_stay_in_one_split(inputs):
    with (inputs / "data/tiles-groups.csv").open() as file:
        tiles = {row["path"]: row["tile"] for row in csv.DictReader(file)}
    for name, object_of, flips in (("tiles", tiles.get, True), ("traffic", lambda n: n.split("_")[0], False)):
        dataset = load_data(inputs / "data" / name)
        seen = set(map(object_of, dataset.train.file_names()))
        assert np.mean([object_of(each) in seen for each in dataset.test.file_names()]) < 0.03
        assert dataset.flips == flips


def test_look_alike_strangers_keep_the_usual_splits():
    fashion = load_data().train.limited(1000)
    dataset = load_data((fashion.pixels(), fashion.labels))
    assert len({*dataset.inventory.groups}) > 980
    assert [len(split) for split in dataset.splits.values()] == pytest.approx([720, 80, 200], abs=30)
