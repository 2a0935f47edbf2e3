"""Images that carry their own number, so that a test can see where each one went."""

import numpy as np
from PIL import Image

from robustnas.core.resizing import IMAGENET_CROP, STRETCH
from robustnas.data.images import Decoder

NAMES = ("ash", "oak")


def pixels_of(number, side=6):
    pixels = np.full((side, side, 3), 200, dtype=np.uint8)
    pixels[..., :2] = divmod(number, 256)
    return pixels


def write(path, number, side=6, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels_of(number, side)).save(path, **options)
    return path


def fill(root, pattern, numbers, names=NAMES):
    """`pattern` may use {name} and {number}. Image n is of the class names[n % len(names)]."""
    for number in numbers:
        write(root / pattern.format(name=names[number % len(names)], number=number), number)
    return root


def numbers_in(split):
    return [256 * int(high) + int(low) for high, low in split.pixels()[:, 0, 0, :2]]


def placed(dataset):
    """Each image's split."""
    return {number: role for role, split in dataset.splits.items() for number in numbers_in(split)}


def assert_labelled(dataset, count, names=NAMES):
    assert dataset.classes == list(names)
    assert sorted(placed(dataset)) == list(range(count))
    for split in dataset.splits.values():
        assert [number % len(names) for number in numbers_in(split)] == split.labels.tolist()


def decode(path, shape, *, cropped=False, scale=None):
    return Decoder(shape, IMAGENET_CROP if cropped else STRETCH, scale).read(path).pixels


def scene(seed, side=32):
    """A smooth image that is unlike any other seed's."""
    coarse = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def frame_of(clip, frame):
    """One view of an object: clearly like the others, but no copy of them."""
    return Image.blend(scene(clip), scene((clip, frame, 1)), 0.3)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def write_clips(root, pattern, clips=range(24), frames=range(5)):
    """Each file's clip. `pattern` may use {name}, {clip}, {frame}, a running {number} and a random {code}."""
    written = {}
    for clip in clips:
        for frame in frames:
            fields = {"number": 5 * clip + frame, "code": np.random.default_rng((clip, frame)).bytes(5).hex()}
            name = pattern.format(name=NAMES[clip % 2], clip=clip, frame=frame, **fields)
            save(root / name, frame_of(clip, frame))
            written[name] = clip
    return written
