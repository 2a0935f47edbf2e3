"""The default evaluation beside AutoAttack, on one thread. No constant was chosen on these models.

Models, images and AutoAttack's results are kept in --out, with the CPU time that AutoAttack took.
"""

import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

import robustnas
from benchmarks.common import hardware, parser, print_table
from robustnas.attacks.base import eps_text
from robustnas.core.files import write_atomically
from robustnas.core.seeds import digest
from robustnas.evaluation.streaming import weights_digest
from tests.oracles.resnets import Block, Pretrained, ResNet2B, ResNet20

IMAGES, PART = 300, 100
TRAININGS = {
    "default": ("small-resnet", "cifar10", None, {"recipe": "rapid", "epochs": 8}),
    "darts": ("darts_v2", "cifar10", 16, {"recipe": "rapid", "epochs": 2, "cells": 5, "channels": 8}),
    "trades": (
        "small-resnet",
        "trash",
        32,
        {"recipe": "trades:steps=5:batch_size=64", "epochs": 12, "channels": 8},
    ),
    "two": ("small-resnet", "deer-horse", None, {"recipe": "rapid", "epochs": 15, "channels": 8}),
    "traffic": ("small-resnet", "traffic", 32, {"recipe": "rapid:flip=false", "epochs": 15}),
}
CASES = [
    ("ResNet-20, standard training", "resnet20", "linf", 1 / 255),
    ("ResNet-2B", "resnet2b_adv", "linf", 2 / 255),
    ("ResNet-4B", "resnet4b_adv", "linf", 4 / 255),
    ("`small-resnet`", "default", "linf", 8 / 255),
    ("The same", "default", "l2", 0.5),
    ("`darts_v2`, 5 cells", "darts", "linf", 8 / 255),
    ("TRADES, on `trash`", "trades", "linf", 8 / 255),
    ("2 classes: deer and horse", "two", "linf", 8 / 255),
    ("43 classes: `traffic`", "traffic", "linf", 8 / 255),
]


class ResNet4B(ResNet2B):
    def __init__(self):
        super().__init__()
        halving = Block(16, 32, False)
        halving.conv1, halving.shortcut = nn.Conv2d(32, 32, 3, 2, 1), nn.Sequential(nn.Conv2d(32, 32, 1, 2))
        self.conv1, self.linear1 = nn.Conv2d(3, 16, 3, 2, 1), nn.Linear(512, 100)
        self.layer1 = nn.Sequential(Block(16, 32, False), Block(32, 32, False))
        self.layer2 = nn.Sequential(halving, Block(32, 32, False))

    def forward(self, x):
        return self.linear2(self.linear1(self.layer2(self.layer1(self.conv1(x).relu())).flatten(1)).relu())


CHECKPOINTS = {"resnet20": ResNet20, "resnet2b_adv": ResNet2B, "resnet4b_adv": ResNet4B}


def deer_and_horses(cifar: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for split in ("train", "test"):
        arrays = np.load(cifar / f"{split}.npz")
        kept = np.isin(arrays["labels"], (4, 7))
        np.savez(
            folder / split, images=arrays["images"][kept], labels=(arrays["labels"][kept] == 7).astype(int)
        )
    return folder


def subject(name: str, inputs: Path, out: Path):
    """The model, and a seeded sample of its test images."""
    arch, data, size, settings = TRAININGS.get(name, (None, "cifar10", None, {}))
    data = deer_and_horses(inputs / "cifar10", out / data) if data == "deer-horse" else inputs / data
    if arch and not (out / name / "result.json").exists():
        robustnas.train(arch, data=data, image_size=size, out=out / name, workers=1, **settings)
    if not (sample := out / f"{name}-images.pt").exists():
        torch.save(robustnas.load_data(data, image_size=size).test.sample(IMAGES, 0).tensors(), sample)
    model = (
        robustnas.load(out / name) if arch else Pretrained(CHECKPOINTS[name](), inputs / f"models/{name}.pt")
    )
    return model, *torch.load(sample)


def on_cpu_clock(model, images, labels, attacks):
    started = time.process_time()
    survived = robustnas.evaluate(model, images, labels, attacks, seed=0).survived()
    return survived, time.process_time() - started


def reference_file(model, images, attack: str, start: int, out: Path) -> Path:
    return out / f"autoattack-{digest(weights_digest(model), images.sum().item(), attack)[:16]}-{start}.json"


def autoattack(model, images, labels, attack: str, out: Path):
    parts = []
    for start in range(0, len(images), PART):
        if not (file := reference_file(model, images, attack, start, out)).exists():
            survived, seconds = on_cpu_clock(model, images[start:][:PART], labels[start:][:PART], attack)
            write_atomically(file, json.dumps({"survived": survived.tolist(), "seconds": seconds}).encode())
        parts.append(json.loads(file.read_text()))
    return np.concatenate([part["survived"] for part in parts]), sum(part["seconds"] for part in parts)


def main() -> None:
    options = parser(__doc__).parse_args()
    (out := options.out / "robust-accuracy").mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", robustnas.RobustnessWarning)
    rows, columns = [], []
    for title, name, norm, eps in CASES:
        model, images, labels = subject(name, options.inputs / "data", out)
        radius = f"eps={eps_text(eps) if norm == 'linf' else eps}"
        pgd, ours = f"pgd-{norm}:{radius}", f"multi-targeted:{radius}:norm={norm}"
        suite = ["clean", *([f"fgsm:{radius}"] if norm == "linf" else []), pgd, ours]
        reference, seconds = autoattack(model, images, labels, f"autoattack:{radius}:norm={norm}", out)
        robustnas.evaluate(model, images[:8], labels[:8], suite)  # loads what the first call would
        runs = [on_cpu_clock(model, images, labels, attacks) for attacks in (pgd, suite, ours)]
        above = [100 * (survived.mean() - reference.mean()) for survived, _ in runs]
        columns.append([*above, *(seconds / own for _, own in runs[1:])])
        threat = f"l∞ {eps_text(eps)}" if norm == "linf" else f"l2 {eps}"
        rows.append([title, threat, f"{100 * reference.mean():.1f}", f"{seconds:.0f}", *cells(columns[-1])])
    for title, summary in (("Mean", statistics.mean), ("Median", statistics.median)):
        rows.append([title, "", "", "", *cells([summary(each) for each in zip(*columns, strict=True)])])
    header = [
        "PGD-20",
        "Default",
        "`multi-targeted`",
        "Default, times as fast",
        "`multi-targeted`, times as fast",
    ]
    print_table(["Model", "Threat", "AutoAttack", "Its CPU seconds", *header], rows)
    print(f"\nPoints above AutoAttack, on {IMAGES} images each. {hardware()}")


def cells(values) -> list[str]:
    return [f"{value:+.2f}" for value in values[:3]] + [f"{value:.0f}" for value in values[3:]]


if __name__ == "__main__":
    main()
