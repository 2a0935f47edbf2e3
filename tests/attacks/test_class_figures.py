import numpy as np
import pytest
import torch
from torch import nn

import robustnas
from robustnas.attacks.suites import choose_attacks
from robustnas.core.statistics import paired_difference
from robustnas.data.dataset import Split
from robustnas.evaluation.classes import Predictions
from robustnas.evaluation.loop import survivors_on
from robustnas.evaluation.streaming import evaluate_split


def warnings_of(labels, predicted, outputs=2, names=None):
    return " ".join(Predictions(np.array(labels), np.array(predicted), outputs, names).warnings(""))


def test_class_figures_by_hand():
    # The model names the brightest channel. FGSM closes a lead of 10 levels, and not one of 100.
    pixels = [[200, 100, 0], [110, 100, 0], [0, 100, 0], [200, 0, 0], [0, 200, 0], [0, 0, 200]]
    split = Split.of(np.array(pixels, dtype=np.uint8).reshape(6, 1, 1, 3), [0, 0, 0, 0, 1, 1])
    attacks = choose_attacks("clean,fgsm,pgd-l2:eps=0.01,rotation:eps=0", None)
    result = evaluate_split(nn.Flatten(), split, attacks, torch.device("cpu"), 0, size=4, classes=list("abc"))
    assert result.per_class["clean"] == {"a": 0.75, "b": 0.5, "c": None}
    assert result.per_class["fgsm"] == {"a": 0.5, "b": 0.5, "c": None}
    assert (result.balanced["clean"], result.balanced["fgsm"]) == (0.625, 0.5)
    assert result.confusion == [[3, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert (result.class_counts, result.chance) == ({"a": 4, "b": 2, "c": 0}, 4 / 6)
    assert result.survived("fgsm").tolist() == [True, False, False, True, True, False]
    assert result.image_shape == (3, 1, 1)
    assert list(result.radii.values()) == [None, 8 / 255, 0.01, 0]
    assert list(result.budgets.values()) == ["", "l∞ 8/255", "l2 0.01", "±0°"]


def test_repeated_names_and_answers_beyond_the_classes_lose_no_image():
    predictions = Predictions(np.array([0, 1, 1]), np.array([0, 7, 9]), 10, ["crane", "crane"])
    assert predictions.counts() == {"crane (0)": 1, "crane (1)": 2}
    assert predictions.confusion() == [[1, 0, 0], [0, 0, 2]]


def test_a_model_that_names_the_commonest_class_is_exposed():
    text = warnings_of([0] * 40 + [1], [0] * 41, names=["ash", "oak"])
    assert "no better than chance" in text
    assert "'ash' (40 of 41 images), gives 97.6%" in text
    assert "never predicts the class 'oak'" in text


def test_outputs_that_do_not_match_the_classes_are_named():
    labels = list(range(5)) * 4
    assert "1,000 outputs, but the data has 5 classes" in warnings_of(labels, labels, 1000, list("abcde"))
    assert "1,000 outputs, but the labels only go up to 4" in warnings_of(labels, [700] * 20, 1000)


def test_useful_models_get_no_warning():
    assert not warnings_of([0] * 7 + [1], [0] * 7 + [1])
    assert not warnings_of(list(range(5)) * 4, list(range(5)) * 4, 1000)  # a few of ImageNet's classes
    one_in_twelve = [label if label % 12 == 0 else 0 for label in range(1000)]
    assert not warnings_of(range(1000), one_in_twelve, 1000)


@pytest.mark.parametrize(
    ("table", "interval"),
    [((36, 12, 2, 0), (0.0569, 0.3404)), ((20, 12, 2, 16), (0.0562, 0.3292))],
)
def test_paired_intervals_equal_newcombes_examples(table, interval):
    first, second = np.repeat([1, 1, 0, 0], table), np.repeat([1, 0, 1, 0], table)
    found = paired_difference(first, second)
    assert (found.difference, found.first_only, found.second_only) == (0.2, 12, 2)
    assert found.interval == pytest.approx(interval, abs=1e-4)
    with pytest.raises(robustnas.UsageError, match="same images"):
        paired_difference(first, second[1:])


def test_a_cascade_gives_the_worst_case(classifier):
    model, images, labels = classifier()
    attacks = choose_attacks("fgsm:eps=0.05,mi-linf:eps=0.01:steps=2", None)
    clean, strong, weak = survivors_on(model, [(images, labels)], attacks, 0).values()
    assert strong.sum() < weak.sum() <= clean.sum()
    *_, last = survivors_on(model, [(images, labels)], attacks, 0, cascade=True).values()
    assert (last == strong & weak).all()
