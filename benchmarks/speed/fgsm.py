"""FGSM training of `small-resnet`: our `rapid` step beside the yardstick's own loop.

Every candidate augments, attacks, trains and takes a Muon step, on batches of 64 CIFAR-10 images.
"""

import functools
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor, nn

import robustnas
from benchmarks import yardstick
from benchmarks.speed.meters import Bench, Rows
from robustnas.training.augmentation import augment
from robustnas.training.learner import Learner
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import load_recipe

Training = Callable[[Tensor, Tensor, float], int]
"""Trains on byte images and their labels for some seconds, and returns the images seen."""
BATCH = 64
ROUNDS = 5
OPERATIONS_A_MAC = 5 * 2  # two forward passes, two for inputs' gradients, one for the weights'


class _InBfloat16(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(images).float()


def _yardstick(channels: int, wrap: Callable = lambda model: model) -> Training:
    model = wrap(yardstick.SmallResNet(channels, (3, 32, 32), 10).to(memory_format=torch.channels_last))
    return lambda pixels, labels, seconds: yardstick.train(model, pixels, labels, True, seconds)


def _ours(channels: int, native: str = "1", bfloat16: bool = True) -> Training:
    """With the yardstick's augmentation: shifts and flips."""
    recipe = load_recipe(f"rapid:filter_decay=0.05:cutmix=0:batch_size={BATCH}:cpu_bfloat16={bfloat16}")
    network = robustnas.build("small-resnet", channels=channels)
    network.normalise_with([0.47] * 3, [0.25] * 3)
    switch = mock.patch.dict(os.environ, ROBUSTNAS_NATIVE=native)
    with switch:
        example = torch.zeros(BATCH, 3, 32, 32)
        learner = Learner(network, recipe, Ranks(example.device), example)

    def train(pixels: Tensor, labels: Tensor, seconds: float) -> int:
        start, steps = time.perf_counter(), 0
        with switch:
            while (done := (time.perf_counter() - start) / seconds) < 1:
                rows = torch.randint(len(pixels), (BATCH,))
                learner.step(
                    augment(pixels[rows] / 255, recipe.shift, True, recipe.reflect), labels[rows], done, steps
                )
                steps += 1
        return steps * BATCH

    return train


def _rates(bench: Bench, entrants: dict[str, Training], seconds: float) -> dict[str, float]:
    """Median images per second. After a warm-up they take turns, so that a drifting machine favours none."""
    images, labels = bench.data.train.sample(4096, 0).tensors()
    pixels, rates = (images * 255).round().byte(), {name: [] for name in entrants}
    for _ in range(1 + ROUNDS):
        for name, train in entrants.items():
            started = bench.clock()
            rates[name].append(train(pixels, labels, seconds) / (bench.clock() - started))
    return {name: statistics.median(found[1:]) for name, found in rates.items()}


def _race(bench: Bench, channels: int) -> Rows:
    entrants = {
        "ours": _ours(channels),
        "the yardstick": _yardstick(channels),
        "the yardstick in bfloat16": _yardstick(channels, _InBfloat16),
        "ours, kernels off": _ours(channels, native="0"),
        "ours in float32": _ours(channels, bfloat16=False),
    }
    if bench.compiles:
        entrants["the yardstick under torch.compile"] = _yardstick(channels, torch.compile)
    rates = _rates(bench, entrants, seconds=channels / 16)
    ours, graph = rates.pop("ours"), robustnas.build("small-resnet", channels=channels).graph
    notes = f"{OPERATIONS_A_MAC * graph.macs * ours / 1e9:.0f} GFLOP/s"
    for name, rate in rates.items():
        work = f"FGSM training, {graph.params:,} parameters, against {name}"
        yield [work, f"{rate:.0f} images/s", f"{ours:.0f} images/s", f"{ours / rate:.2f}×", notes]


small = functools.partial(_race, channels=16)
large = functools.partial(_race, channels=64)


def _peak_growth(make: Callable[[], Training], threads: int) -> list[float]:
    """Megabytes over those of the imports, after three steps and after thirty."""
    torch.set_num_threads(threads)
    pixels, labels = torch.randint(256, (256, 3, 32, 32), dtype=torch.uint8), torch.randint(10, (256,))
    torch.optim.SGD([nn.Parameter(torch.zeros(1))])  # the first optimiser imports much
    with Path("/proc/self/clear_refs").open("w") as file:
        file.write("5")  # forget the peak so far
    before, train, seen, peaks = _peak(), make(), 0, []
    for steps in (3, 30):
        while seen < steps * BATCH:
            seen += train(pixels, labels, 0.01)
        peaks.append(_peak() - before)
    return peaks


def _peak() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1e3


def memory(bench: Bench) -> Rows:
    """Linux only. Each candidate gets a process of its own."""
    cells, peaks = [], []
    for make in (functools.partial(_yardstick, 64), functools.partial(_ours, 64)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            early, late = process.submit(_peak_growth, make, torch.get_num_threads()).result()
        cells.append(f"{early:.0f}, then {late:.0f} MB")
        peaks.append(late)
    yield [
        "Memory of FGSM training, 64 channels",
        *cells,
        f"{peaks[0] / peaks[1]:.2f}×",
        "after 3 and 30 steps",
    ]


def precision(bench: Bench, epochs: int = 10, images: int = 3000) -> Rows:
    """What bfloat16 costs in accuracy. Each seed gives both precisions the same weights and batches."""
    found: dict[str, dict[bool, list[float]]] = {
        name: {False: [], True: []} for name in ("clean", "pgd-linf")
    }
    for seed, bfloat16 in itertools.product(range(3), (False, True)):
        with tempfile.TemporaryDirectory() as out:
            recipe = f"rapid:epochs={epochs}:cpu_bfloat16={bfloat16}"
            options = {"data": bench.data, "images": images, "device": "cpu", "seed": seed, "out": out}
            accuracy = robustnas.train("small-resnet", recipe=recipe, **options).accuracy
        for name, by_precision in found.items():
            by_precision[bfloat16].append(accuracy[name])
    for name, by_precision in found.items():
        exact, rounded = (statistics.mean(each) for each in by_precision.values())
        notes = f"{100 * (rounded - exact):+.1f} points; means of three seeds"
        yield [f"Accuracy, {name}, in float32 and in bfloat16", f"{exact:.1%}", f"{rounded:.1%}", "", notes]
