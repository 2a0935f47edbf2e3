import sys

import numpy as np
import pytest
import torch
from torch import nn

import robustnas
from robustnas import UsageError
from robustnas.attacks.corruptions import STANDARD
from robustnas.attacks.suites import choose_attacks
from robustnas.core.isolation import seeded


class Brightness(nn.Module):
    """Class 1 means bright."""

    def forward(self, images):
        mean = images.mean(dim=(1, 2, 3))
        return 10 * torch.stack([0.5 - mean, mean - 0.5], dim=1)


@pytest.fixture
def library():
    return pytest.importorskip("imagecorruptions", reason="OpenCV needs libGL", exc_type=ImportError)


def pictures(channels):
    with seeded(0):
        return torch.randint(0, 256, (2, channels, 32, 40)) / 255, torch.tensor([0, 1])


def test_the_suite_is_the_standard_fifteen(library):
    assert list(STANDARD) == library.get_corruption_names("common")
    for suite, severities in (("", [3]), (":severity=1+5", [1, 5]), (":severity=all", [1, 2, 3, 4, 5])):
        _, *rest = choose_attacks(None, f"corruptions{suite}", eps=4 / 255).values()
        assert [(a.name, a.severity) for a in rest] == [(n, s) for n in STANDARD for s in severities]
    for wrong in ("severity=6", "eps=4/255"):
        with pytest.raises(UsageError, match="severity"):
            choose_attacks(None, f"corruptions:{wrong}")


@pytest.mark.parametrize("name", STANDARD)
def test_corruptions_change_the_images_and_obey_the_seed(library, name):
    for channels in (1, 3):
        images, labels = pictures(channels)
        first, again = (
            robustnas.attack(Brightness(), images, labels, f"corruption:name={name}") for _ in "12"
        )
        assert first.shape == images.shape
        assert 0 <= first.min() <= first.max() <= 1
        assert torch.equal(first, again)
        assert (first - images).abs().mean() > 0.01


def test_a_corruption_equals_the_librarys_and_counts_every_image(library):
    images, labels = pictures(3)
    theirs = library.corrupt((255 * images[0]).round().byte().permute(1, 2, 0).numpy(), 5, "jpeg_compression")
    ours = robustnas.attack(Brightness(), images, labels, "corruption:name=jpeg-compression:severity=5")
    np.testing.assert_allclose(255 * ours[0].permute(1, 2, 0), theirs, atol=1e-3)

    # Severities 1 and 4 add 0.1 and 0.4. As in published tables, a corruption may put a wrong answer right.
    greys = torch.tensor([0.05, 0.2, 0.45, 0.45]).view(4, 1, 1, 1).expand(4, 3, 32, 32)
    attacks = ["clean", *(f"corruption:name=brightness:severity={severity}" for severity in (1, 4))]
    result = robustnas.evaluate(Brightness(), greys, torch.tensor([0, 0, 1, 1]), attacks)
    assert list(result.accuracy.values()) == [0.5, 1, 0.75]
    assert (result.corruption_mean, result.severities, result.worst_case) == (0.875, [1, 4], 0.25)
    assert any("severities 1, 4: 87.5%" in note for note in result.notes)


def test_small_images_are_not_applicable_and_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    images, labels = pictures(3)
    result = robustnas.evaluate(Brightness(), images[..., :28, :28], labels, suite="corruptions")
    assert len(result.not_applicable) == 15 == list(result.accuracy.values()).count(None)
    assert "28×28 pixels are too small" in result.why_not_applicable[result.not_applicable[0]]
    assert ["too small" in note for note in result.notes] == [True]
    with pytest.raises(UsageError, match="pip install"):
        robustnas.evaluate(Brightness(), images, labels, suite="corruptions")
