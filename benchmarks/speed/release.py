"""This source beside an earlier release. Each runs this file as a script, so it uses only what both offer."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import robustnas
from robustnas.networks.native.training import NativeTraining

ROUNDS = 2


def _seconds(clock) -> dict[str, float]:
    images, labels = torch.rand(58, 3, 32, 32), torch.arange(58) % 10
    trained = NativeTraining(robustnas.build("darts_v2", cells=8, channels=16).train())

    def score(cells: int, channels: int, arch: str) -> None:
        robustnas.score(robustnas.build(arch, cells=cells, channels=channels), images, labels, "zcp")

    def train(arch: str) -> None:
        F.cross_entropy(trained(images[:32]), labels[:32]).backward()

    works = {
        "Building and scoring by ZCP, 8 cells": lambda arch: score(8, 16, arch),
        "Building and scoring by ZCP, 20 cells": lambda arch: score(20, 36, arch),
        "Two DARTS training passes, 8 cells, 32 images": train,
    }
    score(1, 4, "darts_v2")
    train("darts_v2")
    seconds = {}
    for name, work in works.items():
        started = clock()
        for arch in ("darts_v1", "darts_v2"):  # each is compiled afresh, as in a search
            work(arch)
        seconds[name] = clock() - started
    return seconds


def against_release(bench):
    if bench.release is None:
        return
    sources = {"release": bench.release / "src", "ours": Path(robustnas.__file__).parents[1]}
    found = {name: [] for name in sources}
    for _ in range(ROUNDS):
        for name, source in sources.items():
            command = [sys.executable, "-P", __file__, bench.clock.__name__, str(torch.get_num_threads())]
            output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)})
            found[name].append(json.loads(output))
    for work in found["ours"][0]:
        theirs, ours = (min(seconds[work] for seconds in found[name]) for name in sources)
        yield [work, f"{theirs:.3g} s", f"{ours:.3g} s", f"{theirs / ours:.2f}×", "against the release"]


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    print(json.dumps(_seconds(getattr(time, sys.argv[1]))))
