"""Training batches: their order, their augmentation, and the statistics of their pixels."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from robustnas.data.dataset import Indices, Split, to_floats

_DEVICE_SHARE = 0.25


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


def channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """Each channel's mean and standard deviation, from up to 1,000 images."""
    moments = [
        torch.stack([images.double().pow(power).mean(dim=(2, 3)) for power in (1, 2)], dim=1)
        for images, _ in split.sample(1000, seed=0).batches(50)
    ]
    mean, square = torch.cat(moments).mean(dim=0)
    return mean.tolist(), (square - mean**2).clamp_min(1e-4).sqrt().tolist()


class Feeder:
    """Serves batches of a split. On a GPU with room, the images stay there; otherwise reads run ahead."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self._split = split
        self._device = device
        self._resident: tuple[Tensor, Tensor] | None = None
        size = len(split) * int(np.prod(split.image_shape))
        if device.type == "cuda" and size < _DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._resident = (
                torch.from_numpy(split.pixels()).to(device),
                torch.tensor(split.labels, device=device),
            )

    def batches(self, groups: list[Indices]) -> Iterator[tuple[Tensor, Tensor]]:
        if not groups:
            return
        if self._resident is not None:
            pixels, labels = self._resident
            for places in (
                torch.from_numpy(np.concatenate(groups)).to(self._device).split([len(g) for g in groups])
            ):
                yield to_floats(pixels[places]), labels[places]
            return
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(self._read, groups[0])
            for following in (*groups[1:], None):
                pixels, labels = (tensor.to(self._device, non_blocking=True) for tensor in upcoming.result())
                if following is not None:
                    upcoming = reader.submit(self._read, following)
                yield to_floats(pixels), labels

    def _read(self, places: Indices) -> list[Tensor]:
        part = self._split.subset(places)
        tensors = [torch.from_numpy(part.pixels()), torch.from_numpy(part.labels)]
        return [tensor.pin_memory() for tensor in tensors] if self._device.type == "cuda" else tensors
