"""For pipelines/predict.py, until it calls `decode_for_model`."""

from robustnas.core.resizing import IMAGENET_CROP, STRETCH
from robustnas.data.dataset import Pixels
from robustnas.data.images import Decoder, UnreadableImageError
from robustnas.data.scales import Scale
from robustnas.networks.graph import Shape

UnreadablePictureError = UnreadableImageError


def decode(path: str, shape: Shape, *, cropped: bool = False, scale: Scale | None = None) -> Pixels:
    return Decoder(shape, IMAGENET_CROP if cropped else STRETCH, scale).read(path).pixels
