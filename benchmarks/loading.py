"""How loading grows with the images and classes, and its memory on 48-megapixel photos.

Each case is a first load, in a new process with an empty cache. Times are CPU seconds. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

LOAD = """
import json, re, sys, time
from robustnas import load_data
started = time.process_time()
data = load_data(sys.argv[1])
assert not data.skipped
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.process_time() - started, int(peak) / 1024]))
"""


def first_load(folder: Path) -> tuple[float, float]:
    """CPU seconds, and the process's peak memory in MiB."""
    environment = os.environ | {"ROBUSTNAS_CACHE": f"{folder}-cache"}
    command = [sys.executable, "-c", LOAD, str(folder)]
    return tuple(json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout))


def write_small(folder: Path, pictures: int, classes: int) -> Path:
    rng = np.random.default_rng(0)
    for number in range(pictures):
        (home := folder / f"class{number % classes}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(home / f"{number}.jpg")
    return folder


def write_large(folder: Path) -> Path:
    """Baseline and progressive JPEGs, and PNGs with and without transparency."""
    kinds = [("jpg", "RGB", {})] * 2 + [("jpg", "RGB", {"progressive": True})] * 2
    kinds += [("png", mode, {"compress_level": 1}) for mode in ("RGB", "RGBA")]
    for number, (ending, mode, options) in enumerate(kinds):
        (home := folder / f"class{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new(mode, (8_000, 6_000), (40 * number,) * len(mode)).save(
            home / f"{number}.{ending}", **options
        )
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small = first_load(write_small(Path(scratch, "small"), 600, 20))
        tenfold = first_load(write_small(Path(scratch, "tenfold"), 6_000, 200))
        large = first_load(write_large(Path(scratch, "large")))
    print(f"600 images, 20 classes: {small[0]:.2f} s, {small[1]:.0f} MiB")
    print(
        f"Ten times both: {tenfold[0] / small[0]:.1f} times the time, {tenfold[1] / small[1]:.2f} the memory"
    )
    print(f"Six 48-megapixel images: {large[1]:.0f} MiB")


if __name__ == "__main__":
    main()
