import numpy as np
import pytest
import scipy.stats
import torch
from torch import nn

import robustnas
from robustnas import RobustnessWarning, UsageError
from robustnas.attacks.suites import SUITES, choose_attacks
from robustnas.core.notices import collecting
from robustnas.core.statistics import wilson_interval
from robustnas.evaluation.classes import Predictions
from robustnas.evaluation.loop import accuracies_on
from robustnas.evaluation.summary import summarise


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("change", "seen"), [(lambda x: 4 * x - 2, "from -2 to 2"), (lambda x: (255 * x).byte(), "from 0 to 255")]
)
@pytest.mark.parametrize("function", [robustnas.attack, robustnas.evaluate, robustnas.score])
def test_the_range_seen_is_named(classifier, function, change, seen):
    model, images, labels = classifier()
    with pytest.raises(UsageError, match=seen):
        function(model, change(images), labels)


@pytest.mark.parametrize("name", ["fgsm", "pgd-linf", "autoattack", "composite"])
def test_a_radius_in_bytes_is_refused(classifier, name):
    with pytest.raises(UsageError, match="8/255"):
        robustnas.attack(*classifier(), f"{name}:eps=8")


def test_labels_beyond_the_model_are_refused(classifier):
    model, images, labels = classifier()
    with pytest.raises(UsageError, match="4 outputs, but the labels go up to 8"):
        robustnas.evaluate(model, images, labels + 5)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_autoattack_names_what_it_changed(classifier, classes):
    spec = "autoattack:steps=5:queries=20:eps=2/255"
    result = robustnas.evaluate(*classifier(classes=classes, count=8), [spec])
    assert result.accuracy[spec] > 0  # so every part has run
    assert f"try {classes - 1} of the usual 9" in result.notes[0]
    assert any("APGD-DLR" in note for note in result.notes) == (classes < 4)


def test_black_box_beating_white_box_warns(classifier):
    model, images, labels = classifier()
    masked = Then(lambda x: torch.from_numpy(model(x).detach().numpy()))
    with pytest.warns(RobustnessWarning) as caught:
        robustnas.evaluate(masked, images, labels, ["autoattack:eps=0.15:steps=3:queries=200"])
    assert any("black-box" in str(warning.message) for warning in caught)


def test_summary_figures_by_hand():
    attacks = choose_attacks("clean,fgsm,pgd-linf,hue", None)
    outcomes, labels = {"clean": "11110", "fgsm": "00100", "pgd-linf": "11100"}, np.array([0, 0, 0, 1, 1])
    with collecting() as notices:
        result = summarise(outcomes, Predictions(labels, labels, 2), attacks, {"hue": "grey"}, (1, 2, 2), 0)
    assert result.accuracy == {"clean": 0.8, "fgsm": 0.2, "pgd-linf": 0.6, "hue": None}
    assert (result.worst_case, result.worst_case_balanced, result.mean) == pytest.approx(
        (0.2, 1 / 6, 1.6 / 3)
    )
    assert (result.threat, result.worst_case_interval) == ("l∞ 8/255", wilson_interval(1, 5))
    assert result.hrs["fgsm"] == pytest.approx(0.32)
    assert "One step (fgsm) beat many" in notices.warnings[0]


def test_clean_accuracy_alone_is_no_robust_accuracy(classifier):
    result = robustnas.evaluate(*classifier(), "clean")
    assert (result.worst_case, result.why_no_worst_case) == (None, "no attack was run")


def test_validation_attacks_huge_logits_as_the_final_test_does(classifier):
    model, images, labels = classifier()
    attacks = choose_attacks("pgd-linf:eps=0.1", None)
    usual, huge = (
        accuracies_on(each, [(images, labels)], attacks, 0) for each in (model, lambda x: 1e4 * model(x))
    )
    assert huge == pytest.approx(usual, abs=1.5 / 48)
    assert usual == robustnas.evaluate(model, images, labels, attacks).accuracy


@pytest.mark.parametrize("successes", [0, 17, 40])
def test_intervals_equal_scipy(successes):
    expected = scipy.stats.binomtest(successes, 40).proportion_ci(method="wilson")
    assert wilson_interval(successes, 40) == pytest.approx(expected, abs=1e-6)


def test_one_image_and_all_wrong(classifier):
    model, images, _ = classifier(noise=0.05)
    predicted = model(images).argmax(dim=1)
    assert set(
        robustnas.evaluate(model, images[:1], predicted[:1], "clean,pgd-linf:eps=1/255").accuracy.values()
    ) == {1.0}
    with pytest.warns(RobustnessWarning, match="no better than chance"):
        all_wrong = robustnas.evaluate(model, images, (predicted + 1) % 4, suite="whitebox")
    assert set(all_wrong.accuracy.values()) == {0.0}


def test_colour_attacks_do_not_apply_to_one_channel(classifier):
    model, images, labels = classifier((1, 5, 7))
    result = robustnas.evaluate(model, images, labels, suite="comprehensive")
    assert result.not_applicable == ["hue:steps=1", "saturation:steps=1"]
    assert result.mean == pytest.approx(sum(filter(None, result.accuracy.values())) / 10)
    with pytest.warns(RobustnessWarning, match="not applicable"):
        assert torch.equal(robustnas.attack(model, images, labels, "hue"), images)


def test_a_short_batch_is_weighted_by_its_size(classifier):
    model, images, labels = classifier(count=1003)
    labels = torch.cat([labels[:960], (labels[960:] + 1) % 4])
    expected, sizes = int((model(images).argmax(dim=1) == labels).sum()) / 1003, []
    model.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    assert (
        robustnas.evaluate(model, images, labels, "clean,fgsm", batch_size=64).accuracy["clean"] == expected
    )
    assert max(sizes) == 64


def test_running_out_of_memory_halves_the_batch(classifier):
    model, images, labels = classifier()

    def cramped(x):
        if len(x) > 13:
            raise torch.OutOfMemoryError
        return x

    results = [
        robustnas.evaluate(m, images, labels, "clean,fgsm").accuracy
        for m in (model, nn.Sequential(Then(cramped), model))
    ]
    assert results[0] == results[1]


def test_the_suites_are_the_papers():
    names = [name.partition(":")[0] for name in SUITES.create("comprehensive").attacks()]
    assert (
        " ".join(names)
        == "clean hue saturation rotation brightness contrast composite fgsm pgd-linf mi-linf pgd-l2 mi-l2"
    )
    assert [getattr(a, "steps", 1) for a in choose_attacks(None, "comprehensive").values()] == [1] * 8 + [
        7
    ] * 4
    assert [getattr(a, "steps", 1) for a in choose_attacks(None, "whitebox").values()] == [
        1,
        1,
        20,
        100,
        100,
        100,
    ]


def test_a_radius_reaches_every_linf_attack_that_states_none():
    chosen = choose_attacks("clean,fgsm,cw-linf:eps=1/255,pgd-l2,composite,rotation", None, eps=4 / 255)
    assert [getattr(a, "eps", None) for a in chosen.values()] == [None, 4 / 255, 1 / 255, 0.5, 4 / 255, 10]
    assert list(choose_attacks(None, "quick", eps=4 / 255)) == [
        "clean",
        "fgsm:eps=4/255",
        "pgd-linf:eps=4/255",
        "multi-targeted:eps=4/255",
    ]
    for attacks, suite in (("clean,pgd-l2", None), (None, "quick:eps=2/255")):
        with pytest.raises(UsageError, match=r"pgd-l2:eps=0\.25"):
            choose_attacks(attacks, suite, eps=0.25, eps_must_act=True)


def test_attack_objects_are_named_as_they_would_be_typed():
    texts = ["pgd-linf:eps=2/255:steps=3", "composite:parts=hue+linf"]
    chosen = choose_attacks(texts, None)
    assert choose_attacks(list(chosen.values()), None) == chosen
    assert list(choose_attacks({"mine": chosen[texts[0]]}, None)) == ["mine"]
    with pytest.raises(UsageError, match="is no attack"):
        choose_attacks([3], None)
