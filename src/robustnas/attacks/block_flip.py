"""A search among the corners of the l∞ ball, which needs only the model's outputs."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from robustnas.attacks.base import ATTACKS, Attacked, Target, in_batches, is_correct, on_survivors, per_image
from robustnas.attacks.norms import EitherNorm

Queries = Annotated[int, Field(ge=0, le=1_000_000)]
Block = tuple[slice, int, slice, slice]

_QUERIES_PER_VALUE = 2
_FEWEST_QUERIES, _MOST_QUERIES, _QUERIES_IF_TOO_LARGE = 5_000, 25_000, 1_000
_MOST_RUNS = 9
_COMPACT_EVERY = 32


def default_queries(image_shape: tuple[int, ...]) -> int:
    """Enough to try every value of the image. If that is too many, only a short search is worth its time."""
    needed = _QUERIES_PER_VALUE * math.prod(image_shape)
    return max(needed, _FEWEST_QUERIES) if needed <= _MOST_QUERIES else _QUERIES_IF_TOO_LARGE


def _blocks(channels: int, height: int, width: int) -> Iterator[Block]:
    """Every square of one channel in random order, then those of half the side, down to single values."""
    side = max(1, max(height, width) // 4)
    while True:
        corners = list(itertools.product(range(channels), range(0, height, side), range(0, width, side)))
        for index in torch.randperm(len(corners)).tolist():
            channel, top, left = corners[index]
            yield slice(None), channel, slice(top, top + side), slice(left, left + side)
        side = max(1, side // 2)


@ATTACKS.register("block-flip")
class BlockFlip(EitherNorm):
    """Flips the sign of the perturbation block by block, and keeps what helps. It needs no gradient.

    The hierarchical local search of Moon et al. (2019), on the margin, in random order and without
    their lazy queue. In l2 it searches the largest l∞ ball that fits, which is weak.
    """

    needs_gradient: ClassVar[bool] = False

    queries: Queries | None = None
    """Per image. By default two per value of the image and at least 5,000, or 1,000 for large images."""

    def suffices_without_gradients(self, image_shape: tuple[int, ...]) -> bool:
        return self.is_linf() and self._budget(image_shape) >= _QUERIES_PER_VALUE * math.prod(image_shape)

    def _budget(self, image_shape: tuple[int, ...]) -> int:
        return default_queries(image_shape) if self.queries is None else self.queries

    def run(self, target: Target) -> Attacked:
        if self.eps == 0:
            return target.untouched()
        return in_batches(target, lambda part: self._runs(target.at(target.images, part)))

    @torch.no_grad()
    def _runs(self, target: Target) -> Attacked:
        """A run settles on one class. If the budget allows, further runs leave out those already tried."""
        shape, logits = target.images.shape[1:], target.model(target.images)
        budget, result = self._budget(shape), Attacked(target.images, is_correct(logits, target.labels))
        runs = max(1, min(logits.shape[1] - 1, _MOST_RUNS, budget // (_QUERIES_PER_VALUE * math.prod(shape))))
        excluded = torch.zeros_like(logits, dtype=torch.bool).scatter(1, target.labels[:, None], True)

        def one_run(rows: Tensor) -> Attacked:
            survivors = target.at(target.images, rows)
            images = self._search(survivors, excluded[rows], budget // runs)
            logits = target.model(images)
            excluded[rows, logits.masked_fill(excluded[rows], -torch.inf).argmax(dim=1)] = True
            return Attacked(images, is_correct(logits, survivors.labels))

        for _ in range(runs):
            result = on_survivors(result, one_run)
        return result

    def _search(self, target: Target, excluded: Tensor, queries: int) -> Tensor:
        eps = self.eps if self.is_linf() else self.eps / math.sqrt(target.images[0].numel())
        found, other = (target.images + eps).clamp(0, 1), (target.images - eps).clamp(0, 1)
        current, labels = found.clone(), target.labels[:, None]
        rows = torch.arange(len(found), device=found.device)

        def margins() -> Tensor:
            logits = target.model(current)
            return logits.masked_fill(excluded, -torch.inf).amax(dim=1) - logits.gather(1, labels)[:, 0]

        best = margins()
        for query, block in enumerate(itertools.islice(_blocks(*found.shape[1:]), queries)):
            if query % _COMPACT_EVERY == 0 and (best > 0).any():
                found[rows], alive = current, (best <= 0).nonzero()[:, 0]
                rows, current, other, labels, excluded, best = (
                    each[alive] for each in (rows, current, other, labels, excluded, best)
                )
                if not len(rows):
                    break
            before, after = current[block].clone(), other[block].clone()
            current[block] = after
            reached = margins()
            helps, best = per_image(reached >= best, before), torch.fmax(best, reached)
            current[block], other[block] = (
                torch.where(helps, after, before),
                torch.where(helps, before, after),
            )
        return found.index_copy(0, rows, current)
