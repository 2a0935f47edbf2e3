"""Start-up time, and how time and memory grow with the input. Each runs the real command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.common import timed
from benchmarks.speed.meters import Bench, Rows, child_memory, medians


def _command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "robustnas", *map(str, arguments)], check=True, capture_output=True)


def _cost(*arguments: object) -> tuple[float, float]:
    """Seconds, and the megabytes of the command and its workers."""
    with tempfile.TemporaryDirectory() as out, child_memory() as peaks:
        seconds = timed(_command, *arguments, "--out", out)[0]
    return seconds, sum(peaks.values())


def _growth(work: str, small: tuple[float, float], large: tuple[float, float]) -> list[str]:
    cells = (f"{seconds:.0f} s, {megabytes:.0f} MB" for seconds, megabytes in (small, large))
    return [work, *cells, f"{large[0] / small[0]:.1f}× the time", f"{large[1] / small[1]:.2f}× the memory"]


def help_time(bench: Bench) -> Rows:
    yield ["`robustnas --help`", "", f"{medians(lambda: _command('--help'), repeats=9)[0]:.2f} s", "", ""]


def candidates(bench: Bench) -> Rows:
    search = ["search", "--proxy", "zcp", "--cells", 5, "--channels", 8, "--device", bench.device]
    yield _growth("100, then 1,000 candidates", *(_cost(*search, "--budget", n) for n in (100, 1_000)))


def folder(bench: Bench) -> Rows:
    """The larger folder decodes to 490 MB."""
    costs = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, ROBUSTNAS_CACHE=home):
            data = Path(home, "pictures")
            for number, (pixels, label) in enumerate(_pictures(bench, count)):
                (data / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(data / str(label) / f"{number}.jpg")
            size = ["--cells", 1, "--channels", 2, "--image-size", 128, "--images", 50]
            recipe = ["--recipe", "standard:epochs=1:validation_images=50", "--device", bench.device]
            costs.append(_cost("train", "darts_v2", "--data", data, *size, *recipe))
    yield _growth("An epoch on 1,000, then 10,000 images", *costs)


def _pictures(bench: Bench, count: int) -> zip:
    split = bench.data.train
    places = np.arange(count) % len(split)
    return zip(split.pixels()[places], split.labels[places], strict=True)
