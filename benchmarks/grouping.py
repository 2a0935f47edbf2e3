"""How well splits keep related images together and strangers apart, and how that scales.

python benchmarks/grouping.py INPUTS, where INPUTS/data holds tiles, traffic, trash, steel and cifar10.
Each set is also laid out under other names, which the defaults must cope with just as well.
"""

import csv
import io
import os
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from robustnas import load_data
from robustnas.data.copies import copy_groups
from robustnas.data.groups import Images, find_groups
from robustnas.data.thumbnails import Thumbnails

RNG = np.random.default_rng(0)
NAMINGS = {
    "running numbers": "{label}/IMG_{number:05}{extension}",
    "a folder per object": "{label}/{object}/{code}{extension}",
    "an id among codes": "{label}/{code}-{object}-x{extension}",
    "random names": "{label}/{code}{extension}",
}


def recompressed(image: Image.Image, quality: int = 85) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def cropped(image: Image.Image, left: float, top: float, right: float, bottom: float) -> Image.Image:
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


COPIES = {
    "JPEG 50": lambda image: recompressed(image, 50),
    "3/4 size": lambda image: image.resize((3 * image.width // 4, 3 * image.height // 4)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned 90°": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "turned 8°": lambda image: image.rotate(8, Image.Resampling.BILINEAR),
    "5% off each side": lambda image: cropped(image, 0.05, 0.05, 0.05, 0.05),
    "10% off two sides": lambda image: cropped(image, 0.1, 0.1, 0, 0),
}


def in_order(folder: Path) -> list[Path]:
    def numbers(path: Path) -> list[int]:
        return [
            int(text) for text in re.findall(r"\d+", path.stem.removeprefix("exp")[folder.name == "tiles" :])
        ]

    return sorted(folder.rglob("*.jpg"), key=lambda path: (path.parent, numbers(path)))


def renamed(
    files: list[Path], root: Path, objects: list[str], naming: str, scratch: Path
) -> tuple[Path, dict[str, str]]:
    folder, found = Path(tempfile.mkdtemp(dir=scratch)), {}
    codes = {each: RNG.bytes(3).hex() for each in objects}
    for number, (path, shown) in enumerate(zip(files, objects, strict=True)):
        fields = {
            "label": path.relative_to(root).parts[0],
            "object": codes[shown],
            "code": RNG.bytes(5).hex(),
        }
        name = NAMINGS[naming].format(number=number, extension=path.suffix, **fields)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(path)
        found[name] = shown
    return folder, found


def report(title: str, folder: Path, objects: dict[str, str] | None = None) -> None:
    data = load_data(folder)
    sizes = np.array([len(split) for split in data.splits.values()])
    tested = np.bincount(data.test.labels) / np.bincount(data.inventory.labels)
    shares = "/".join(f"{size / sizes.sum():.0%}" for size in sizes)
    line = f"{title}: {shares}, classes test {tested.min():.0%} to {tested.max():.0%}"
    if objects:
        seen = {objects[name] for name in data.train.file_names()}
        line += f", {np.mean([objects[name] in seen for name in data.test.file_names()]):.1%} seen"
    print(f"{line}; {data.layout.rpartition('; ')[2]}", flush=True)


def as_files(data: str | Path, folder: Path) -> Path:
    split = load_data(data).train.limited(4_000)
    for number, (pixels, label) in enumerate(zip(split.pixels(), split.labels, strict=True)):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(folder / f"class{label}/{number}.png")
    return folder


def recall(title: str, folder: Path) -> None:
    """The share of 100 copies of each kind that are found, among the whole set."""
    split = load_data(folder).train
    originals = RNG.permutation(len(split))[: 100 * len(COPIES)]
    names, changes = split.file_names(), np.repeat(list(COPIES.values()), 100)
    images = [Image.open(folder / name) for name in names]
    images += [recompressed(change(images[at])) for at, change in zip(originals, changes, strict=True)]
    grey = np.stack([image.convert("L").resize((32, 32), Image.Resampling.BILINEAR) for image in images])
    groups = copy_groups(grey, np.concatenate([split.labels, split.labels[originals]]))
    shares = (groups[len(split) :] == groups[originals]).reshape(len(COPIES), -1).mean(axis=1)
    print(
        f"{title}: found "
        + ", ".join(f"{kind} {share:.0%}" for kind, share in zip(COPIES, shares, strict=True))
    )


def scaling(photos: np.ndarray) -> None:
    """Blends of two photos, named as ten frames of each clip."""
    seconds = []
    for count in (10_000, 100_000):
        picks = RNG.integers(len(photos), size=(2, count))
        picks[0] = picks[0, np.arange(count) // 10]
        chunks = (
            photos[picks[0, at : at + 500]] // 2 + photos[picks[1, at : at + 500]] // 2
            for at in range(0, count, 500)
        )
        names = [f"clip{number // 10}_{number % 10}.jpg" for number in range(count)]
        images = Images(
            np.arange(count, dtype=np.uint64), np.arange(count) // 10 % 10, np.zeros(count, int), names, {}
        )
        started = time.process_time()
        found = find_groups(images, Thumbnails.of(chunks), list("0123456789"), None)
        seconds.append(time.process_time() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{count:,} images: {len(set(found.groups)):,} groups, {seconds[-1]:.1f} s, peak {peak:.0f} MiB",
            flush=True,
        )
    print(f"Ten times the images: {seconds[1] / seconds[0]:.1f} times the time")


def main() -> None:
    data = Path(sys.argv[1]).resolve() / "data"
    with (data / "tiles-groups.csv").open() as file:
        tiles = {row["path"]: row["tile"] for row in csv.DictReader(file)}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["ROBUSTNAS_CACHE"] = str(scratch / "cache")
        scaling(np.load(data / "cifar10/train.npz")["images"])
        for title, object_of in (("tiles", tiles.get), ("traffic", lambda path: path.split("_")[0])):
            files = in_order(data / title)
            objects = {(path := str(file.relative_to(data / title))): object_of(path) for file in files}
            report(title, data / title, objects)
            for naming in NAMINGS:
                report(
                    f"{title}, {naming}", *renamed(files, data / title, [*objects.values()], naming, scratch)
                )
        strangers = {title: data / title for title in ("trash", "steel")}
        for title, source in (("cifar10", data / "cifar10"), ("fashion", "fashion-mini")):
            strangers[title] = as_files(source, scratch / title)
        for title, folder in strangers.items():
            report(title, folder)
            files = sorted(folder.glob("*/*"))
            report(
                f"{title}, random names",
                renamed(files, folder, [""] * len(files), "random names", scratch)[0],
            )
            recall(title, folder)


if __name__ == "__main__":
    main()
