"""What an evaluation's journal may and may not be reused for, and how its batches are formed."""

import copy
import json
import types

import pytest
import torch
from torch import nn

import robustnas
from robustnas.attacks.autoattack import LibraryAttack
from robustnas.attacks.running import default_batch_size
from robustnas.attacks.suites import choose_attacks
from robustnas.data.dataset import Split
from robustnas.evaluation.streaming import evaluate_split
from robustnas.runs.journal import Journal

CPU = torch.device("cpu")


@pytest.fixture
def subject(classifier):
    model, images, labels = classifier(noise=0.35)
    return model, Split.of((255 * images).round().byte().permute(0, 2, 3, 1).numpy(), labels.numpy())


def measure(model, split, attacks, folder=None, size=16, seed=0, eps=None, **options):
    """The result, and how many passes the model made."""
    passes = []
    hook = model.register_forward_hook(lambda *_: passes.append(1))
    chosen, journal = choose_attacks(attacks, None, eps=eps), folder and Journal(folder)
    result = evaluate_split(model, split, chosen, CPU, seed, journal, size, **options)
    hook.remove()
    return result, len(passes)


def test_adding_an_attack_computes_only_that(subject, tmp_path):
    measure(*subject, "clean,pgd-linf", tmp_path)
    grown, passes = measure(*subject, "clean,pgd-linf,fgsm", tmp_path)
    assert passes == measure(*subject, "fgsm")[1]
    assert grown == measure(*subject, "clean,pgd-linf,fgsm")[0]
    journal = (tmp_path / "journal.jsonl").read_text()
    assert measure(*subject, "fgsm", tmp_path)[0] == measure(*subject, "fgsm")[0]
    assert (tmp_path / "journal.jsonl").read_text() == journal


@pytest.mark.parametrize("change", ["weights", "images", "seed", "batch size"])
def test_figures_of_something_else_are_not_reused(subject, tmp_path, change):
    model, split = subject
    measure(model, split, "pgd-linf:steps=2", tmp_path)
    if change == "weights":
        model[-1].bias.data[0] += 1e-4
    if change == "images":
        split = Split.of(split.pixels() ^ 1, split.labels)
    options = {"seed": {"seed": 1}, "batch size": {"size": 24}}.get(change, {})
    arguments = model, split, "pgd-linf:steps=2"
    assert measure(*arguments, tmp_path, **options) == measure(*arguments, **options)


def test_a_resume_on_another_device_keeps_the_batches(subject, tmp_path):
    whole = measure(*subject, "pgd-linf:steps=2", tmp_path)[0]
    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    assert measure(*subject, "pgd-linf:steps=2", tmp_path, size=None)[0] == whole


def test_a_journal_of_the_first_release_gives_its_figures_unless_the_model_differs(subject, tmp_path):
    fresh = measure(*subject, "fgsm", size=None)[0]
    clean = fresh.outcomes["clean"]
    stored = clean[:3] + "0" * 45
    part = {"clean": clean, "attacks": {"fgsm": stored}, "notes": [], "warnings": []}
    line = json.dumps({"start": 0, "parts": [part]}) + "\n"
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "kind": "evaluate", "settings": {}}))
    (tmp_path / "journal.jsonl").write_text(line)
    old = measure(*subject, "fgsm", tmp_path, size=None)[0]
    assert old.accuracy["fgsm"] == stored.count("1") / 48 != fresh.accuracy["fgsm"]
    assert old.confusion == fresh.confusion
    (tmp_path / "journal.jsonl").write_text(line)
    subject[0][-1].bias.data[0] += 50
    assert measure(*subject, "fgsm", tmp_path, size=None)[0] == measure(*subject, "fgsm", size=None)[0]


def test_autoattack_gathers_the_survivors_of_several_batches(subject, monkeypatch, tmp_path):
    calls, run_part = [], LibraryAttack._run_part

    def counted(self, part, target):
        calls.append((type(part).__name__, len(target.images)))
        return run_part(self, part, target)

    monkeypatch.setattr(LibraryAttack, "_run_part", counted)
    spec = "autoattack:steps=3:queries=3"
    result = measure(*subject, spec, tmp_path, size=8)[0]
    sizes = [size for part, size in calls if part == "SquareAttack"]
    assert 1 < len(sizes) < 6
    assert set(sizes[:-1]) == {8} == {max(size for _, size in calls)}
    assert (result.survived(spec) == measure(*subject, spec, size=48)[0].survived(spec)).mean() > 0.9
    journal = tmp_path / "journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:2]))
    assert measure(*subject, spec, tmp_path, size=8)[0] == result


@pytest.mark.parametrize(
    ("gibibytes", "size"), [(3.8, 128), (11, 128), (15.7, 256), (39.4, 512), (79.2, 1024)]
)
def test_batches_grow_with_a_gpus_memory(monkeypatch, gibibytes, size):
    card = types.SimpleNamespace(total_memory=gibibytes * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert default_batch_size((3, 32, 32), torch.device("cuda")) == size
    assert default_batch_size((3, 32, 32), CPU) == 128


def test_a_model_without_gradients_is_judged_on_its_sources_images(subject):
    model, split = subject
    shipped = copy.deepcopy(model)
    shipped.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    attacks = "fgsm,square:queries=20"
    assert measure(shipped, split, attacks, source=model)[0] == measure(model, split, attacks)[0]


class Noisy(nn.Module):
    """Class 1 means bright. One draw's gradient has the right sign at little more than half the pixels."""

    def forward(self, images):
        weights = torch.randn_like(images)
        noise = 5 * (weights * (images - images.detach())).mean(dim=(1, 2, 3))
        return torch.stack(
            [0.01 * torch.rand(len(images)), 20 * (images.mean(dim=(1, 2, 3)) - 0.5 + noise)], dim=1
        )


@pytest.mark.parametrize(
    "name", ["fgsm", "pgd-linf:steps=1", "apgd-ce:steps=1", "autoattack:steps=1:queries=1"]
)
def test_eot_breaks_a_model_whose_single_gradients_are_noise(name):
    images, labels = torch.full((4, 1, 16, 16), 0.44), torch.zeros(4, dtype=torch.long)
    once, averaged = f"{name}:eps=0.1:eot=1", f"{name}:eps=0.1:eot=100"
    result = robustnas.evaluate(Noisy(), images, labels, [once, averaged])
    assert result.accuracy == {once: 1, averaged: 0}
    assert result.settings[averaged]["eot"] == 100


def test_eot_judges_a_random_model_by_one_draw():
    class Unsure(nn.Module):
        def forward(self, images):  # right nine times in ten, whatever the image
            wrong = (torch.rand(len(images)) < 0.1) + 0.01 * images.flatten()
            return torch.stack([torch.full_like(wrong, 0.5), 4 * wrong], dim=1)

    images, labels = torch.zeros(400, 1, 1, 1), torch.zeros(400, dtype=torch.long)
    result = robustnas.evaluate(Unsure(), images, labels, "pgd-linf:eot=2")
    assert result.mean == pytest.approx(0.9**2, abs=0.06)
    assert not result.warnings
