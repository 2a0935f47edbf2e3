"""Batches of images and labels from a torch Dataset, a DataLoader or a Split."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from robustnas.core.errors import UsageError, excerpt, format_list
from robustnas.data.dataset import Split
from robustnas.data.images import Decoder, fitted, is_grey

_IMAGE_KEYS = ("image", "images", "img", "pixel_values", "x")
_LABEL_KEYS = ("label", "labels", "target", "fine_label", "y")


def image_and_label(item: Any) -> tuple[Any, Any]:
    """From a pair, or from a dict as Hugging Face's data sets give."""
    if isinstance(item, Mapping):
        image, label = (next((k for k in keys if k in item), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if image is None or label is None:
            raise UsageError(f"The data's items hold {format_list(item)}. Name two of them image and label.")
        return item[image], item[label]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UsageError(f"Each item of the data must be (image, label), not {type(item).__name__}.")
    return item[0], item[1]


def items_of(dataset: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        return map(image_and_label, dataset)
    if not hasattr(dataset, "__len__"):
        raise UsageError(f"{type(dataset).__name__} has no __len__. Add one.")
    return (image_and_label(dataset[index]) for index in range(len(dataset)))


def image_count(source: Any) -> int | None:
    """How many images `labelled_batches` will give, where that is known beforehand."""
    if not isinstance(source, DataLoader):
        return len(source) if isinstance(source, Sized) else None
    if isinstance(source.dataset, IterableDataset) or source.batch_size is None:
        return None
    if source.drop_last:
        return len(source) * source.batch_size
    return len(source.sampler) if isinstance(source.sampler, Sized) else None


def class_names_of(source: Any) -> list[str] | None:
    """The names that a data set keeps in `classes`, as ImageFolder does, or in its label feature."""
    features = getattr(source, "features", None)
    labels = (
        [features[key] for key in _LABEL_KEYS if key in features] if isinstance(features, Mapping) else []
    )
    names = getattr(labels[0], "names", None) if labels else getattr(source, "classes", None)
    if isinstance(names, list | tuple | np.ndarray):
        return [str(name) for name in names]
    return class_names_of(source.dataset) if hasattr(source, "dataset") else None  # a Subset or a loader


def _image_tensor(image: Any) -> Tensor:
    """C×H×W. Arrays and PIL images have their channels last, as they usually do."""
    if isinstance(image, Image.Image):
        if image.mode.startswith(("I", "F")):
            raise UsageError(f"The data gives images of mode {image.mode}. Convert them to floats in [0, 1].")
        image = fitted(Decoder().flat(image), (1 if is_grey(image) else 3, image.height, image.width))
    tensor = image if isinstance(image, Tensor) else torch.tensor(np.ascontiguousarray(image))
    if tensor.ndim == 2:
        return tensor[None]
    return tensor.permute(2, 0, 1) if tensor.ndim == 3 and tensor.shape[2] <= 4 < tensor.shape[0] else tensor


def _pieces(source: Any) -> Iterator[tuple[Tensor, Tensor]]:
    batched = isinstance(source, DataLoader) and source.batch_sampler is not None
    for image, label in items_of(source):
        try:
            images, labels = image if batched else _image_tensor(image)[None], torch.as_tensor(label)
        except (TypeError, ValueError, RuntimeError) as error:
            if isinstance(error, UsageError):
                raise
            raise UsageError(
                f"The data must give images with class numbers, but gave {excerpt(label)} as a label."
            ) from None
        if not isinstance(images, Tensor):
            raise UsageError(f"The loader must give tensors of images, not {type(images).__name__}.")
        images, labels = images.detach().cpu(), labels.detach().cpu()
        labels = labels.reshape(-1) if labels.numel() == len(images) else labels if batched else labels[None]
        yield images / 255 if images.dtype == torch.uint8 else images, labels


def labelled_batches(source: Any, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of `size`, but for the last, on the CPU. Bytes become [0, 1]; floats are not touched."""
    if isinstance(source, Split):
        yield from source.batches(size)
        return
    waiting: list[tuple[Tensor, Tensor]] = []
    count = 0
    for piece in _pieces(source):
        if waiting and piece[0].shape[1:] != waiting[0][0].shape[1:]:
            shapes = f"{tuple(waiting[0][0].shape[1:])} and {tuple(piece[0].shape[1:])}"
            raise UsageError(f"The data has images of {shapes}. Resize them to one shape.")
        waiting.append(piece)
        count += len(piece[0])
        if count >= size:
            images, labels = (torch.cat(parts) for parts in zip(*waiting, strict=True))
            whole = count - count % size
            yield from zip(images[:whole].split(size), labels[:whole].split(size), strict=True)
            waiting, count = [(images[whole:], labels[whole:])], count - whole
    if count:
        images, labels = (torch.cat(parts) for parts in zip(*waiting, strict=True))
        yield images, labels
