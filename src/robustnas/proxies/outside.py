"""Prepares anyone's module for the proxies, which expect plain logits and an untouched input."""

import torch
from torch import Tensor, nn

from robustnas.core.isolation import call_for_logits, check_logits, evaluating, logits_of, seeded
from robustnas.proxies.base import Subject


class _Logits(nn.Module):
    def __init__(self, model: nn.Module, *, needs_two: bool) -> None:
        super().__init__()
        self.model = model
        self._needs_two = needs_two

    def forward(self, images: Tensor) -> Tensor:
        if self._needs_two and len(images) == 1:
            return call_for_logits(self.model, torch.cat([images, images]))[:1]
        return call_for_logits(self.model, images)


def subject_for(model: nn.Module, images: Tensor, labels: Tensor, seed: int) -> Subject:
    """The subject of `model`, wrapped only if it needs to be. One without fitting logits is refused."""
    pair = torch.cat([images[:1], images[-1:]])
    with seeded(seed, images.device), evaluating(model), torch.no_grad():
        check_logits(call_for_logits(model, pair), labels.max().expand(2))
        given = pair.clone()
        output = model(given)
        plain = isinstance(output, Tensor) and output.ndim == 2 and torch.equal(given, pair)
        needs_two = not _takes_one_image(model, pair[:1])
    if plain and not needs_two:
        return Subject(model, images, labels, seed)
    return Subject(_Logits(model, needs_two=needs_two), images, labels, seed)


def _takes_one_image(model: nn.Module, image: Tensor) -> bool:
    """A bare squeeze() drops the batch dimension of a single image."""
    try:
        logits = logits_of(model(image.clone()))
    except (RuntimeError, ValueError, IndexError):
        return False
    return logits.ndim > 1 and len(logits) == 1
