"""Our attacks on Beta-CROWN's ResNet-2B, beside figures from torchattacks, composite-adv and pyautoattack."""

import numpy as np

import robustnas
from benchmarks.common import parser, print_table
from robustnas.data.dataset import Split
from tests.oracles.resnets import Pretrained, ResNet2B

_SEMANTIC = {
    "hue": (38.2, 38.5),
    "saturation": (64.9, 65.0),
    "rotation": (54.2, 55.0),
    "brightness": (50.5, 50.5),
    "contrast": (55.2, 54.5),
    "composite:eps=2/255": (4.0, 3.2),
}
ON_1000_IMAGES = {
    "clean": 70.3,
    "fgsm:eps=2/255": 57.5,
    "pgd-linf:eps=2/255": 56.7,
    "mi-linf:eps=2/255": 56.9,
    "pgd-l2:eps=0.5": 25.2,
    **{
        f"{name}:steps={steps}" + ("" if ":" in name else ":grid=0"): value
        for name, pair in _SEMANTIC.items()
        for steps, value in zip((1, 10), pair, strict=True)
    },
    "composite:eps=2/255:order=scheduled": None,
    "composite:eps=2/255:passes=5": None,
}
ON_100_IMAGES = {
    "autoattack:eps=2/255": 60.0,
    **dict.fromkeys(f"{name}:eps=6/255" for name in ("multi-targeted", "block-flip", "square")),
}


def main() -> None:
    inputs = parser(__doc__).parse_args().inputs
    model = Pretrained(ResNet2B(), inputs / "data/models/resnet2b_adv.pt")
    arrays = np.load(inputs / "data/cifar10/test.npz")  # `load_data` would leave out its copies
    test, rows = Split.of(arrays["images"], arrays["labels"]), []
    for count, references in ((1_000, ON_1000_IMAGES), (100, ON_100_IMAGES)):
        accuracy = robustnas.evaluate(model, *test.subset(slice(count)).tensors(), list(references)).accuracy
        rows += [
            [f"`{name}`", count, references[name] or "", f"{100 * accuracy[name]:.1f}"] for name in references
        ]
    print_table(["Attack", "Images", "Reference", "Ours"], rows)


if __name__ == "__main__":
    main()
