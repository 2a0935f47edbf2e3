"""One contract for every attack, on every kind of module that people write."""

import copy
import functools
import threading
import types

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import robustnas
from robustnas import RobustnessWarning, UsageError
from robustnas.attacks.base import ATTACKS
from robustnas.core.isolation import seeded
from tests.oracles.attacks import SEMANTIC

LINF = [
    "fgsm",
    "pgd-linf",
    "mi-linf",
    "cw-linf",
    "apgd-ce",
    "autoattack",
    "square",
    "multi-targeted",
    "block-flip",
]
EPS = {"pgd-l2": 0.3, "mi-l2": 0.3} | dict.fromkeys(LINF, 0.03)
LENGTH = {"autoattack": ":steps=2:queries=3"} | dict.fromkeys(("clean", "fgsm", "multi-targeted"), "")
LENGTH |= dict.fromkeys(("square", "block-flip"), ":queries=10") | dict.fromkeys(SEMANTIC, ":steps=1:grid=1")
SPECS = {
    name: name + LENGTH.get(name, ":steps=2") + (f":eps={EPS[name]}" if name in EPS else "")
    for name in ATTACKS.names()
    if ATTACKS.lookup(name).__module__.startswith("robustnas.") and name != "corruption"
}


@functools.cache
def plain():
    """A network, and 17 images of which it is sure to differing degrees: batches of 16 leave a single one."""
    with seeded(0):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64, 4)).eval()
        images = torch.rand(17, 3, 6, 6)
    with torch.no_grad():
        model[-1].weight *= 16
        model[-1].bias -= model(images).mean(dim=0)
        return model, images, model(images).argmax(dim=1)


class Around(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, images):
        return self.after(self.model(self.before(images)))


class MergesInEval(Around):
    """Like a LoRA layer: it is right only once train(False) has added a part to its weights."""

    def __init__(self, model):
        super().__init__(model)
        self.part, self.merged = torch.tensor([100.1, 0, 0, 0]), False
        model[-1].bias.data -= self.part

    def train(self, mode=True):
        if self.merged == mode:
            self.model[-1].bias.data += -self.part if mode else self.part
            self.merged = not mode
        return super().train(mode)


class TrainsInTrain(Around):
    def train(self, loader):
        return list(loader)


KINDS = {
    "float16": lambda m: m.half(),
    "bfloat16": lambda m: m.bfloat16(),
    "float64": lambda m: m.double(),
    "channels last": lambda m: m.to(memory_format=torch.channels_last),
    "tuple": lambda m: Around(m, after=lambda y: (y, -y)),
    "dict": lambda m: Around(m, after=lambda y: {"features": -y, "logits": y}),
    "object": lambda m: Around(m, after=lambda y: types.SimpleNamespace(logits=y)),
    "in place": lambda m: Around(m, before=lambda x: x.mul_(4) / 4),
    "views its input": lambda m: Around(m, before=lambda x: x.view(len(x), -1).view(x.shape)),
    "overrides train": MergesInEval,
    "train is a loop": TrainsInTrain,
    "made in inference mode": torch.inference_mode()(copy.deepcopy),
    "scripted": torch.jit.script,
    "frozen script": lambda m: torch.jit.freeze(torch.jit.script(m)),
    "squeezes": lambda m: Around(m, after=torch.squeeze),
    "fails on one": lambda m: Around(m, after=lambda y: y.squeeze().log_softmax(dim=1)),
    "huge logits and a masked class": lambda m: Around(
        m, after=lambda y: torch.cat([1e3 * y, torch.full((len(y), 1), -1e15)], dim=1)
    ),
    "tiny logits": lambda m: Around(m, after=lambda y: 1e-6 * y),
    "huge logits": lambda m: Around(m, after=lambda y: 1e3 * y),
}


@functools.cache
def expected():
    return robustnas.evaluate(*plain(), list(SPECS.values()), batch_size=16).accuracy


def assert_within_budget(name, attacked, images):
    assert (attacked.dtype, attacked.shape) == (images.dtype, images.shape)
    assert 0 <= attacked.min() <= attacked.max() <= 1
    change = (attacked.double() - images.double()).flatten(1)
    assert change.norm(2 if "l2" in name else torch.inf, dim=1).max() <= EPS.get(name, 1) + 1e-6, name


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.filterwarnings("error::robustnas.RobustnessWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_attack_on_every_kind_of_module(kind):
    original, images, labels = plain()
    model = KINDS[kind](copy.deepcopy(original))
    given = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # as it comes from NumPy
    weights, modes = (
        copy.deepcopy(model.state_dict()),
        [getattr(m, "training", None) for m in model.modules()],
    )
    accuracy = robustnas.evaluate(model, given, labels, list(SPECS.values()), batch_size=16).accuracy
    assert 0 < expected()[SPECS["pgd-linf"]] < 0.7
    assert accuracy == pytest.approx(expected(), abs=1.5 / 17 if "16" in kind or "logits" in kind else 0)
    for name, spec in SPECS.items():
        assert_within_budget(name, robustnas.attack(model, given[:3], labels[:3], spec), given[:3])
    assert torch.equal(given, images)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert [getattr(m, "training", None) for m in model.modules()] == modes


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_images_of_another_precision_keep_their_budget(dtype):
    model, images, labels = plain()
    images = images.to(dtype)
    for name in ("fgsm", "pgd-l2", "apgd-ce"):
        attacked = robustnas.attack(model, images, labels, SPECS[name])
        assert_within_budget(name, attacked, images)
        assert (model(attacked.float()).argmax(dim=1) != labels).any()


def test_a_confident_float16_model_still_has_a_gradient():
    model = nn.Sequential(nn.Flatten(), nn.Linear(1, 2)).half()
    model[1].load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.tensor([25.0, 0.0])})
    attacked = robustnas.attack(model, torch.zeros(2, 1, 1, 1), torch.tensor([0, 0]), "fgsm:eps=0.25")
    assert attacked.flatten().tolist() == [0.25, 0.25]


@pytest.mark.filterwarnings("error:.*zero gradient")
@pytest.mark.parametrize("classes", [2, 3])
def test_one_sure_image_among_unsure_ones_is_still_attacked(classes):
    images = torch.full((5, classes, 1, 1), 0.5)
    images[:, 0, 0, 0] += torch.tensor([1e-3, 1e-3, 1e-3, 1e-3, 0.1])
    result = robustnas.evaluate(nn.Flatten(), images, torch.zeros(5, dtype=torch.long), "mi-linf:eps=0.06")
    assert result.mean == 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda m: Around(m, before=lambda x: x[:, :2]), "to have 3 channels"),
        (lambda m: Around(m, after=lambda y: {"loss": y.sum()}), "no logits in it"),
        (lambda m: Around(m, after=lambda y: y[:, 0]), "shaped 1.×classes"),
        (lambda m: copy.deepcopy(m).to("meta"), "no weights"),
        (lambda m: m.forward, "must be a torch.nn.Module"),
    ],
)
@pytest.mark.parametrize("function", [robustnas.attack, robustnas.evaluate])
def test_a_model_that_cannot_be_handled_is_refused_with_the_cause(make, cause, function):
    model, images, labels = plain()
    with pytest.raises(UsageError, match=cause):
        function(make(model), images, labels)


def test_attacks_work_inside_inference_mode():
    model, images, labels = plain()
    with torch.inference_mode():
        result = robustnas.evaluate(model, images.clone(), labels.clone(), SPECS["pgd-linf"], batch_size=16)
    assert result.mean == expected()[SPECS["pgd-linf"]]


def test_the_library_attacks_work_where_float64_is_the_default():
    model, images, labels = plain()
    model = copy.deepcopy(model).double()
    torch.set_default_dtype(torch.float64)
    try:
        result = robustnas.evaluate(model, images.double(), labels, SPECS["autoattack"], batch_size=16)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert result.mean == expected()[SPECS["autoattack"]]


def test_square_in_l2_says_when_images_are_too_small():
    model, name = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), "square:norm=l2:eps=0.1:queries=9"
    images, labels = torch.eye(3).view(3, 3, 1, 1), torch.arange(3)
    small, enough = (robustnas.evaluate(model, images.repeat(1, 1, side, 7), labels, name) for side in (4, 5))
    assert (small.not_applicable, enough.mean) == ([name], 1)


def test_loaders_and_data_sets_give_the_figures_of_their_tensors(data):
    model, images, labels = plain()
    dataset, attacks = TensorDataset(images, labels), ["clean", SPECS["pgd-linf"]]
    dataset.classes = list("abcd")
    whole = robustnas.evaluate(model, images, labels, attacks, classes=list("abcd"))
    for source in (dataset, DataLoader(dataset, batch_size=5)):
        assert robustnas.evaluate(model, source, attacks=attacks) == whole
    assert robustnas.evaluate(model, iter(dataset), attacks=attacks).accuracy == whole.accuracy
    shuffled, state = DataLoader(dataset, shuffle=True), torch.get_rng_state()
    assert robustnas.evaluate(model, shuffled) == robustnas.evaluate(model, shuffled)
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(UsageError, match="from -1 to"):
        robustnas.evaluate(model, TensorDataset(torch.cat([images, -images.ceil()]), labels.repeat(2)))
    split, resized = robustnas.load_data(data).test, nn.Sequential(nn.AdaptiveAvgPool2d(6), model)
    with pytest.warns(RobustnessWarning, match="chance"):
        assert robustnas.evaluate(resized, split) == robustnas.evaluate(resized, *split.tensors())


def test_threads_get_their_own_results():
    original, images, labels = plain()
    inside = threading.Event()  # never set: waiting on it lets the other threads run
    model = Around(copy.deepcopy(original), before=lambda x: (inside.wait(0.001), x)[1]).train()
    found = {}

    def work(seed):
        found[seed] = robustnas.attack(model, images, labels, "pgd-linf:steps=1:restarts=3:step=0", seed=seed)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    together = dict(found)
    for seed in range(4):
        work(seed)
    torch.testing.assert_close(together, found, atol=0, rtol=0)
    assert all(module.training for module in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
