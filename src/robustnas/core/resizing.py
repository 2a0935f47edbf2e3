"""How an image of any size becomes one of the size that a model takes."""

from dataclasses import dataclass

from PIL import Image, ImageOps


@dataclass(frozen=True)
class Resizing:
    """By default, the whole image is stretched."""

    crop: float = 1.0
    """The central share of each side that is kept."""
    keeps_aspect: bool = False
    """Whether the longer side is then cut to the target's proportions, rather than squeezed."""
    resample: str = "bilinear"
    """The name of one of Pillow's filters."""

    @property
    def crops(self) -> bool:
        return self.keeps_aspect or self.crop < 1

    def apply(self, image: Image.Image, height: int, width: int) -> Image.Image:
        resample, margin = Image.Resampling[self.resample.upper()], (1 - self.crop) / 2
        if self.keeps_aspect:
            return ImageOps.fit(image, (width, height), resample, margin)
        left, top = margin * image.width, margin * image.height
        return image.resize((width, height), resample, (left, top, image.width - left, image.height - top))


STRETCH = Resizing()
IMAGENET_CROP = Resizing(0.875, keeps_aspect=True)
