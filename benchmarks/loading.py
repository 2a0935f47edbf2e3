"""How loading grows with the images and classes, and its memory on 48-megapixel photos.

Each load runs in a new process. Times are CPU seconds, the least of three. With `--against SRC`, first and
cached loads of each FOLDER are also compared with those of the checkout whose source is SRC. Linux only.
"""

import argparse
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
load_data(sys.argv[1])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.process_time() - started, int(peak) / 1024]))
"""


def loads(folder: Path, source: str | None = None, repeats: int = 3) -> tuple[float, float, float]:
    """The seconds of a first load and of a cached one, and the first's peak memory in MiB."""
    found = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"ROBUSTNAS_CACHE": cache} | ({"PYTHONPATH": source} if source else {})
            command = [sys.executable, "-c", LOAD, str(folder)]
            first, cached = (
                json.loads(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL))
                for _ in range(2)
            )
        found.append((first[0], cached[0], first[1]))
    return tuple(np.min(found, axis=0))


def write_small(folder: Path, images: int, classes: int) -> Path:
    rng = np.random.default_rng(0)
    for number in range(images):
        (home := folder / f"class{number % classes}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(home / f"{number}.jpg")
    return folder


def write_large(folder: Path) -> Path:
    """Baseline and progressive JPEGs, and PNGs with and without transparency."""
    kinds = [("jpg", "RGB", {})] * 2 + [("jpg", "RGB", {"progressive": True})] * 2
    kinds += [("png", mode, {"compress_level": 1}) for mode in ("RGB", "RGBA")]
    for number, (extension, mode, options) in enumerate(kinds):
        (home := folder / f"class{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new(mode, (8_000, 6_000), (40 * number,) * len(mode)).save(
            home / f"{number}.{extension}", **options
        )
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--against", metavar="SRC")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        made = [write_small(Path(scratch, f"{count} images"), count, count // 30) for count in (600, 6_000)]
        figures = {folder: loads(folder) for folder in (*made, *options.folders)}
        small, tenfold = (figures[folder] for folder in made)
        print(f"600 images, 20 classes: {small[0]:.2f} s, {small[2]:.0f} MiB")
        print(
            f"Ten times both: {tenfold[0] / small[0]:.1f} times the time, {tenfold[2] / small[2]:.2f} the "
            "memory"
        )
        print(f"Six 48-megapixel images: {loads(write_large(Path(scratch, 'large')), repeats=1)[2]:.0f} MiB")
        for folder, (first, cached, _) in figures.items() if options.against else ():
            theirs = loads(folder, options.against)
            print(
                f"{folder.name}: first {first:.2f} s ({first / theirs[0]:.2f} times), cached {cached:.3f} s "
                f"({cached / theirs[1]:.2f} times)"
            )


if __name__ == "__main__":
    main()
