"""Attack evaluation, against plain loops and against torchattacks."""

import copy
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torchattacks
from torch import Tensor, nn

import robustnas
from benchmarks.speed.meters import Bench, Rows, medians, row
from robustnas.models.architectures import resolve_arch
from robustnas.presets import sized_recipe
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.strategies.domain import Constraints, Domain
from robustnas.training.supernets import fit_supernet
from tests.oracles.attacks import twelve_evaluations
from tests.oracles.resnets import Pretrained, ResNet2B, ResNet20


def _race(work: str, baseline: Callable[[], float], ours: Callable[[], float], repeats: int) -> list[str]:
    """Each of the two returns the accuracy that it measured."""
    found: dict[str, float] = {}
    times = medians(
        lambda: found.update(baseline=baseline()), lambda: found.update(ours=ours()), repeats=repeats
    )
    return row(work, *times, f"accuracy {found['baseline']:.1%} there, {found['ours']:.1%} here")


def suite(bench: Bench) -> Rows:
    """Misclassified images leave our batches, so the gain shrinks as accuracy grows. Two cases bracket it."""
    data, device = bench.data, bench.device
    recipe, skeleton = sized_recipe("supernet:lr=0.1:clip=5", data, 2_000), Skeleton(cells=8, channels=16)
    with tempfile.TemporaryDirectory() as folder:
        domain = Domain(SPACES.create("darts"), skeleton, Constraints())
        supernet = fit_supernet(Path(folder, "s"), domain, data, recipe, 0, device)
    path = supernet.to(device).extract(
        resolve_arch("darts_v2"), data.train.sample(128, 0).tensors(device)[:1]
    )
    plain = copy.deepcopy(path).to(memory_format=torch.contiguous_format)
    plain.literal = True
    images, labels = data.validation.sample(32, 0).tensors(device)

    def race(case: str, truth: Tensor) -> list[str]:
        return _race(
            f"12 evaluations of a supernet path, {case}",
            lambda: sum(twelve_evaluations(plain, images, truth)) / 12,
            lambda: robustnas.evaluate(path, images, truth, suite="comprehensive").mean,
            repeats=1,
        )

    yield race("true labels", labels)
    yield race("every clean image right", path(images).argmax(dim=1))


def against_torchattacks(bench: Bench) -> Rows:
    for name, network, eps, count in (
        ("resnet2b_adv", ResNet2B, 8, 1_000),
        ("resnet2b_adv", ResNet2B, 2, 1_000),
        ("resnet20", ResNet20, 8, 256),
    ):
        model = Pretrained(network(), bench.inputs / f"data/models/{name}.pt").to(bench.device)
        images, labels = bench.data.test.subset(slice(count)).tensors(bench.device)
        yield _pgd_race(f"PGD-20 at {eps}/255, {name}, {count} images", model, images, labels, eps / 255)


def _pgd_race(work: str, model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> list[str]:
    def theirs() -> float:
        attack, right = torchattacks.PGD(model, eps, eps / 4, 20), 0
        for batch, truth in zip(images.split(128), labels.split(128), strict=True):
            attacked = attack(batch, truth)
            with torch.no_grad():
                right += int((model(attacked).argmax(dim=1) == truth).sum())
        return right / len(images)

    def ours() -> float:
        with warnings.catch_warnings(action="ignore", category=robustnas.RobustnessWarning):
            return robustnas.evaluate(model, images, labels, f"pgd-linf:eps={eps}").mean

    return _race(work, theirs, ours, repeats=2)
