import copy

import numpy as np
import pytest
import torch
import torchattacks
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import robustnas
from robustnas.attacks import ascent, transforms
from robustnas.attacks.base import ATTACKS, Target
from robustnas.attacks.composite import Chain, Composite, best_untried_order, sinkhorn
from robustnas.core.isolation import seeded
from robustnas.data.dataset import Split
from tests.attacks.test_any_module import LINF
from tests.oracles.attacks import SEMANTIC, norm_attack
from tests.oracles.resnets import Pretrained, ResNet2B
from tests.support import patterned

SHORTENED = {
    "block-flip": ":queries=200",
    "apgd-ce": ":steps=10",
    "autoattack": ":steps=5:queries=30",
    "square": ":queries=200",
}
L2 = ["pgd-l2", "mi-l2"]
WIDENED = {"rotation": ":eps=40", "brightness": ":eps=0.7", "contrast": ":eps=0.95", "saturation": ":eps=1"}
OURS = dict(
    zip(
        SEMANTIC,
        (
            transforms.shift_hue,
            transforms.scale_saturation,
            transforms.rotate,
            transforms.shift_brightness,
            transforms.scale_contrast,
        ),
        strict=True,
    )
)


def accuracy(model, images, labels):
    return float((model(images).argmax(dim=1) == labels).float().mean())


@pytest.mark.parametrize("name", [name for name in ATTACKS.names() if name not in ("clean", "corruption")])
def test_every_attack_lowers_accuracy(classifier, name):
    model, images, labels = classifier(count=96, noise=0.35)
    spec = name + SHORTENED.get(name, "") + WIDENED.get(name, "")
    attacked = robustnas.attack(model, images, labels, spec)
    result = robustnas.evaluate(model, images, labels, ["clean", spec]).accuracy
    assert 0 <= attacked.min() <= attacked.max() <= 1
    assert (
        accuracy(model, attacked, labels) < accuracy(model, images, labels) == pytest.approx(result["clean"])
    )
    assert result[spec] < result["clean"]


@pytest.mark.parametrize("name", LINF + L2)
@pytest.mark.parametrize("shape", [(3, 8, 32), (1, 5, 7)])
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(levels=st.integers(1, 60), seed=st.integers(0, 99))
def test_norm_attacks_use_their_budget_and_no_more(classifier, name, shape, levels, seed):
    model, images, labels = classifier(shape, count=6)
    eps = levels / 255
    long_step = ":step=0.9:restarts=2" * (name.partition("-")[0] in ("pgd", "mi", "cw"))
    attacked = robustnas.attack(
        model, images, labels, f"{name}:eps={eps}{SHORTENED.get(name, '')}{long_step}", seed=seed
    )
    sizes = (attacked - images).flatten(1).norm(2 if name in L2 else torch.inf, dim=1)
    assert sizes.max() <= eps + 1e-6
    assert name in SHORTENED or sizes.max() > eps / 2
    assert 0 <= attacked.min() <= attacked.max() <= 1


@pytest.mark.parametrize("name", LINF + L2)
def test_zero_radius_returns_the_input(classifier, name):
    model, images, labels = classifier()
    assert torch.equal(robustnas.attack(model, images, labels, f"{name}:eps=0"), images)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        (n, s)
        for n in SEMANTIC
        for s in [(3, 8, 32), (1, 5, 7)]
        if s[0] == 3 or n not in ("hue", "saturation")
    ],
)
def test_semantic_attacks_stay_in_their_range(classifier, name, shape):
    model, images, labels = classifier(shape, count=16)
    attack, (transform, low, high) = ATTACKS.create(name), SEMANTIC[name]
    with seeded(0):
        attacked, parameters = attack.ascent()(
            Target(model, images, labels, "worst"), attack.threat().sample(images)
        )
    assert low - 1e-6 <= parameters.min() <= parameters.max() <= high + 1e-6
    torch.testing.assert_close(attacked.images, transform(images, parameters).clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", SEMANTIC)
def test_transforms_equal_kornia_in_value_and_gradient(name):
    theirs, low, high = SEMANTIC[name]
    with seeded(0):
        images, weights = torch.rand(2, 6, 3, 9, 14).double()
        parameters = torch.empty(6).double().uniform_(low, high).requires_grad_()
    images.requires_grad_()
    results = []
    for transform in (OURS[name], theirs):
        output = transform(images, parameters)
        results.append([output, *torch.autograd.grad((output * weights).sum(), [parameters, images])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["hue", "saturation"])
def test_grey_and_black_pixels_have_finite_gradients(name):
    images = torch.tensor([0.0, 0.5, 1.0]).expand(1, 3, 1, 3).clone().requires_grad_()
    output = OURS[name](images, torch.tensor([1.2]))
    assert torch.equal(output, images)
    assert torch.autograd.grad(output.sum(), images)[0].isfinite().all()


@pytest.mark.parametrize(
    ("spec", "peer"),
    [
        ("fgsm", lambda m: torchattacks.FGSM(m, 8 / 255)),
        (
            "pgd-linf:steps=6:step=2/255:start=clean",
            lambda m: torchattacks.PGD(m, 8 / 255, 2 / 255, 6, False),
        ),
        ("mi-linf:steps=6:alpha=2/255", lambda m: torchattacks.MIFGSM(m, 8 / 255, 2 / 255, 6)),
        ("pgd-l2:steps=6:step=0.2:start=clean", lambda m: torchattacks.PGDL2(m, 0.5, 0.2, 6, False)),
        (
            "mi-l2:steps=6:step=0.2",
            lambda m: lambda x, y: norm_attack(m, x, y, 0.5, 6, 0.2, l2=True, momentum=1),
        ),
    ],
)
def test_deterministic_attacks_equal_a_peer(classifier, spec, peer):
    model, images, labels = classifier()
    model, images = model.double(), images.double()
    model[-1].weight.data /= 4  # the peers' guards distort the tiny gradients of a confident model
    ours = ATTACKS.create(spec).run(Target(model, images, labels, "last")).images
    torch.testing.assert_close(ours, peer(model)(images, labels), atol=1e-5, rtol=0)


def test_an_image_broken_at_any_iterate_is_not_robust():
    def model(x):  # wrong only in a narrow band, which the steps walk through
        position = x.flatten(1)[:, 0]
        return torch.stack([1 - position, 2.0 * ((position - 0.52).abs() < 0.005)], dim=1)

    images, labels = torch.full((1, 1, 1, 1), 0.5), torch.tensor([0])
    for keep in ("first", "worst"):
        found = ATTACKS.create("pgd-linf:eps=0.1:step=0.01:start=clean").run(
            Target(model, images, labels, keep)
        )
        assert not found.survived
        assert float(found.images) == pytest.approx(0.52)


def test_broken_images_leave_the_batch_and_late_compaction_agrees(classifier, monkeypatch):
    model, images, labels = classifier()
    sizes, attack = [], ATTACKS.create("mi-linf:eps=0.1:step=0.01")
    model.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    prompt = attack.run(Target(model, images, labels))
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[-1] == prompt.survived.sum() < sizes[0]
    on_accelerator = ascent.compacts_after
    monkeypatch.setattr(ascent, "compacts_after", lambda step, _: on_accelerator(step, torch.device("meta")))
    torch.testing.assert_close(attack.run(Target(model, images, labels)), prompt)


def test_the_schedule_gives_every_position_a_gradient(classifier):
    model, images, labels = classifier()
    with seeded(0):
        chain = Chain(Target(model, images, labels), Composite()._ascents(3))
        logits = chain.schedule(torch.zeros(6, 6), torch.arange(len(images)))
        assert logits.abs().amax(dim=1).min() > 1e-3
        torch.testing.assert_close(sinkhorn(logits).sum(dim=0), torch.ones(6), atol=1e-3, rtol=0)
        assert best_untried_order(torch.tensor([[1.0, 0.9], [0.9, 0.0]]), set()) == (
            1,
            0,
        )  # greedy gives (0, 1)
        assert best_untried_order(torch.zeros(1, 1), {(0,)}) == (0,)


@pytest.mark.parametrize("seed", range(8))
def test_one_scheduled_pass_finds_the_order_that_the_fixed_one_misses(seed):
    """A pixel of 0.2 reaches (0.2 + 0.2 + 0.1) × 1.3 = 0.65 if contrast is last, and otherwise 0.62 at most.

    A scheduler that guessed would pass all eight seeds once in 1,500 times.
    """

    def model(images):
        return torch.stack([torch.zeros(len(images)), images.flatten() - 0.635], dim=1)

    def survives(order):
        attack = Composite(eps=0.1, parts=("contrast", "brightness", "linf"), order=order, passes=2)
        with seeded(seed):
            return bool(attack.run(Target(model, torch.full((1, 1, 1, 1), 0.2), torch.tensor([0]))).survived)

    assert survives("fixed")
    assert not survives("scheduled")


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 5, 7)])
def test_no_order_fails_and_scheduled_is_never_weaker(classifier, shape):
    model, images, labels = classifier(shape, count=96, noise=0.15)
    orders = [f"composite:steps=1:order={order}:eps=4/255" for order in ("fixed", "scheduled", "random")]
    fixed, scheduled, shuffled = robustnas.evaluate(model, images, labels, orders).accuracy.values()
    assert scheduled <= fixed < 1
    assert shuffled < 1


@pytest.mark.slow
def test_reference_accuracies(inputs):
    model = Pretrained(ResNet2B(), inputs / "data/models/resnet2b_adv.pt")
    arrays = np.load(inputs / "data/cifar10/test.npz")
    images, labels = Split.of(arrays["images"], arrays["labels"]).subset(slice(1000)).tensors()
    exact = {
        "clean": 70.3,
        "fgsm:eps=2/255": 57.5,
        "pgd-linf:eps=2/255": 56.7,
        "mi-linf:eps=2/255": 56.9,
        "pgd-l2": 25.2,
    }
    # These keep the worst iterate where the reference keeps the last, so they may be a little lower.
    at_most = dict(zip((f"{name}:steps=1" for name in SEMANTIC), (38.2, 64.9, 54.2, 50.5, 55.2), strict=True))
    at_most["composite:eps=2/255:steps=1"] = 4.0
    measured = robustnas.evaluate(model, images, labels, [*exact, *at_most]).accuracy
    for name, figure in (exact | at_most).items():
        assert -(1.5 if name in exact else 3) <= 100 * measured[name] - figure <= 1.5, name


def test_results_leave_no_trace(classifier):
    model, images, labels = classifier()
    expected = robustnas.evaluate(model, images, labels, suite="quick").accuracy
    model.train()[1].eval()
    model[0].weight.grad, model[0].bias.requires_grad = torch.ones_like(model[0].weight), False
    model[-1].zero_grad()
    before, states = (
        copy.deepcopy(model.state_dict()),
        (torch.get_rng_state(), np.random.get_state()[1].copy()),
    )
    assert robustnas.evaluate(model, images, labels, suite="quick").accuracy == expected
    robustnas.attack(model, images, labels, "autoattack:steps=3:queries=5")
    with pytest.raises(RuntimeError):
        robustnas.evaluate(model, *patterned(4, (3, 5, 5)))
    assert [layer.training for layer in model] == [True, False, True, True, True, True]
    assert model[0].weight.grad.eq(1).all()
    assert (model[-1].weight.grad, model[0].weight.requires_grad, model[0].bias.requires_grad) == (
        None,
        True,
        False,
    )
    torch.testing.assert_close(model.state_dict(), before)
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1] == np.random.get_state()[1]).all()
