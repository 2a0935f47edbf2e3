"""The common corruptions of Hendrycks and Dietterich (2019), through imagecorruptions."""

import importlib
from types import ModuleType
from typing import Annotated, ClassVar, Literal, get_args

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from robustnas.attacks.base import ATTACKS, Attack, Attacked, Target
from robustnas.core.errors import UsageError, first_line, import_extra
from robustnas.core.notices import note

Standard = Literal[
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur",
    "snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression",
]  # fmt: skip
HeldOut = Literal["speckle_noise", "gaussian_blur", "spatter", "saturate"]
"""The authors keep these four for validation."""
STANDARD: tuple[str, ...] = get_args(Standard)
Severity = Annotated[int, Field(ge=1, le=5)]
DEFAULT_SEVERITY = 3

_SMALLEST_SIDE = 32
_SMALL_SIDE = 128
_OWN_GENERATOR = ("impulse_noise", "glass_blur")
"""These ignore NumPy's global seed, and take one."""
MADE_FOR_LARGE_IMAGES = (
    "The corruptions have ImageNet-C's strengths, which are set for 224 pixels and are harsher on small "
    "images. The figures are not comparable with CIFAR-10-C's."
)


def _library() -> ModuleType:
    try:
        importlib.import_module("cv2")
    except ModuleNotFoundError:
        pass  # the extra is missing, which is said below
    except ImportError as error:
        raise UsageError(
            f"The corruptions need OpenCV, which cannot start: {first_line(error)}. On a server, run: "
            "pip uninstall -y opencv-python && pip install opencv-python-headless"
        ) from error
    return import_extra("imagecorruptions", "corruptions")


def _spelt(name: object) -> object:
    return name.lower().replace("-", "_") if isinstance(name, str) else name


@ATTACKS.register("corruption")
class Corruption(Attack):
    """One of the common corruptions, such as fog or JPEG compression, at a severity from 1 to 5."""

    needs_gradient: ClassVar[bool] = False
    is_adversarial: ClassVar[bool] = False

    name: Annotated[Literal[Standard, HeldOut], BeforeValidator(_spelt)] = "gaussian_noise"
    severity: Severity = DEFAULT_SEVERITY

    def why_not_applicable(self, image_shape: tuple[int, ...]) -> str | None:
        channels, height, width = image_shape
        if channels not in (1, 3):
            return f"corruptions need grey or colour images, and these have {channels} channels"
        if min(height, width) < _SMALLEST_SIDE:
            return f"images of {height}×{width} pixels are too small to corrupt, which needs at least 32×32"
        return None

    def check_installed(self) -> None:
        _library()

    def budget_text(self) -> str:
        return f"severity {self.severity}"

    def threat_text(self) -> str:
        return "corruptions"

    def run(self, target: Target) -> Attacked:
        if min(target.images.shape[2:]) < _SMALL_SIDE:
            note(MADE_FOR_LARGE_IMAGES)
        corrupt, corrupted = _library().corrupt, []
        for pixels in (target.images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy():
            seed = {"seed": np.random.randint(2**31)} if self.name in _OWN_GENERATOR else {}
            corrupted.append(corrupt(pixels, self.severity, self.name, **seed))
        images = (
            torch.from_numpy(np.stack(corrupted)).permute(0, 3, 1, 2).contiguous().to(target.images) / 255
        )
        if target.images.shape[1] == 1:
            images = images.mean(dim=1, keepdim=True)  # the library always answers in colour
        return (
            Attacked(images, target.untouched().survived) if target.keep == "last" else target.judged(images)
        )
