"""Random changes to training images that keep their class."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from robustnas.training.recipes import Recipe

# What `distort` does at full strength.
_ZOOM = 0.25
_DEGREES = 15.0
_CONTRAST = 0.35
_BRIGHTNESS = 0.1
_SATURATION = 0.5
_ERASED_SIDE = 0.5


def augmented(images: Tensor, recipe: Recipe, mirrorable: bool) -> Tensor:
    """`mirrorable` is what the data set says of its images, which the recipe may overrule."""
    flip = mirrorable if recipe.flip is None else recipe.flip
    if recipe.distortion is None:
        return augment(images, recipe.shift, flip)
    return distort(images, float(recipe.distortion), recipe.shift, flip)


def augment(images: Tensor, shift: float, flip: bool) -> Tensor:
    """Move each image by up to the share `shift` of its side, over black, and mirror half of them."""
    count, _, height, width = images.shape
    device, reach = images.device, round(shift * min(height, width))
    offsets = torch.randint(2 * reach + 1, (2, count, 1), device=device)
    rows = offsets[0] + torch.arange(height, device=device)
    columns = offsets[1] + torch.arange(width, device=device)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (reach,) * 4).permute(0, 2, 3, 1)
    moved = padded[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]
    return moved.permute(0, 3, 1, 2).contiguous()


def distort(images: Tensor, strength: float, shift: float, flip: bool) -> Tensor:
    """Move and mirror N×C×H×W images, and with a `strength` up to 1 also zoom, turn, tint and erase."""
    images = _warped(images, strength, shift, flip)
    if strength:
        images = _erased(_tinted(images, strength), strength)
    return images


def _uniform(images: Tensor, *shape: int) -> Tensor:
    """Numbers between -1 and 1, `shape` of them for each image."""
    return images.new_empty(len(images), *shape).uniform_(-1, 1)


def _warped(images: Tensor, strength: float, shift: float, flip: bool) -> Tensor:
    """Pixels are copied, not blended, so that training images stay as sharp as those to come."""
    height, width = images.shape[2:]
    zoom = (_uniform(images) * _ZOOM * strength).exp()
    angle = _uniform(images) * math.radians(_DEGREES * strength)
    cosine, sine = (zoom * angle.cos())[:, None, None], (zoom * angle.sin())[:, None, None]
    reach = round(shift * min(height, width))
    down, right = torch.randint(-reach, reach + 1, (2, len(images), 1, 1), device=images.device)
    rows = torch.arange(height, device=images.device)[:, None] - (height - 1) / 2
    columns = torch.arange(width, device=images.device) - (width - 1) / 2
    if flip:
        columns = torch.where(_uniform(images, 1, 1) < 0, -columns, columns)
    x = (cosine * columns + right) * (2 / width) - sine * rows * (2 / width)
    y = (cosine * rows + down) * (2 / height) + sine * columns * (2 / height)
    return F.grid_sample(images, torch.stack([x, y], dim=3), "nearest", "reflection", align_corners=False)


def _tinted(images: Tensor, strength: float) -> Tensor:
    contrast, saturation, brightness = (_uniform(images, 3, 1, 1, 1) * strength).unbind(dim=1)
    grey = images.mean(dim=1, keepdim=True)
    level = grey.mean(dim=(2, 3), keepdim=True)
    relit = (grey - level) * (_CONTRAST * contrast).exp() + (level + _BRIGHTNESS * brightness)
    return torch.addcmul(relit, images - grey, (_SATURATION * saturation).exp()).clamp_(0, 1)


def _erased(images: Tensor, strength: float) -> Tensor:
    """Cover a random box with a random colour (Zhong et al., 2020)."""
    half_side = _uniform(images, 1).abs() * _ERASED_SIDE * strength
    rows, columns = (
        (torch.linspace(-1, 1, side, device=images.device) - _uniform(images, 1)).abs() < half_side
        for side in images.shape[2:]
    )
    box = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(box, _uniform(images, images.shape[1], 1, 1).abs(), images)
