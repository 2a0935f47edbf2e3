"""Small inputs that many tests use."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "robustnas"]
CELL = "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"
DEAD_BRANCH = "|nor_conv_3x3~0|+|nor_conv_1x1~0|none~1|+|skip_connect~0|none~1|nor_conv_1x1~2|"
DISCONNECTED = "|nor_conv_3x3~0|+|none~0|none~1|+|none~0|none~1|nor_conv_3x3~2|"
TINY = {"cells": 1, "channels": 4}
SMALL_DARTS = {"cells": 3, "channels": 4}


class Trap:
    """Unpickling this makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def patterned(count, shape=(3, 8, 8), classes=4, seed=0, noise=0.1):
    """Noisy copies of one random image a class: quick to learn, and quick to attack."""
    templates = torch.rand(classes, *shape, generator=torch.Generator().manual_seed(99))
    labels = torch.arange(count) % classes
    noises = torch.randn(count, *shape, generator=torch.Generator().manual_seed(seed))
    return (0.3 + 0.4 * templates[labels] + noise * noises).clamp(0, 1), labels


def write_npz(folder, shape=(3, 8, 8), classes=4, counts=(160, 40)):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (name, count) in enumerate(zip(("train", "test"), counts, strict=True)):
        images, labels = patterned(count, shape, classes, seed)
        np.savez(
            folder / name, images=(255 * images).byte().permute(0, 2, 3, 1).numpy(), labels=labels.numpy()
        )
    return folder


def write_picture(path, colour, size=(12, 12), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).convert(mode).save(path, **options)
    return path


def write_untidy_folder(folder, count=12):
    """Dark and light images in every mode, with a corrupt one and some litter."""
    kinds = [
        ("RGB", ".JPG"),
        ("L", ".png"),
        ("P", ".gif"),
        ("RGBA", ".PNG"),
        ("CMYK", ".jpeg"),
        ("RGB", ".webp"),
    ]
    for name, level in (("café noir", 30), ("Light ones", 200)):
        for number in range(count):
            mode, ending = kinds[number % len(kinds)]
            colour = (level + 2 * number, level, level + number)
            write_picture(
                folder / name / f"é {number}{ending}", colour, (10 + number % 5, 14 - number % 3), mode
            )
    (folder / "Light ones" / "broken.jpg").write_bytes(b"\xff\xd8\xff not really")
    for litter in (".DS_Store", "Light ones/._é 0.JPG", "Light ones/Thumbs.db", "café noir/notes.txt"):
        (folder / litter).write_bytes(b"\0\1")
    write_picture(folder / ".ipynb_checkpoints" / "x.png", "red")
    return folder


def journal_of(folder):
    return [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def same_weights(first, second):
    a, b = first.state_dict(), second.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
