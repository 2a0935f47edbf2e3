"""Finds copies among thumbnails: other formats, sizes and compressions, small crops, mirrors and rotations.

A coarse descriptor proposes pairs. Each pair is then aligned, and compared in its fine detail.
"""

import functools
import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from robustnas.data.dataset import Indices, Pixels
from robustnas.data.thumbnails import SIDE, Floats, blur_matrix, components, unit_rows

_FREQUENCIES = 6
_CELL_SIZE, _PROBES = 512, 3
_PROPOSED = 0.88
"""The least correlation of descriptors for which a pair is aligned."""
_SIMILAR, _IDENTICAL = 0.95, 0.99
"""Correlations of aligned detail. Between the two, a pair must also stand out from the next neighbours."""
_NEAREST, _CROWD, _STANDS_OUT = (0, 1, 2, 3), (8, 9), 0.15
_LEAST_CROWD = 5
_AT_ONCE = 512


def _view(scale: float = 1, right: float = 0, down: float = 0, degrees: float = 0) -> NDArray[np.float64]:
    """The affine map from a view's coordinates to its image's. Both run from -1 to 1."""
    cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    return np.array([[cos, -sin, right], [sin, cos, down], [0, 0, 1]])


_TURNS = np.stack([_view(degrees=90 * turn) @ np.diag([x, 1, 1]) for x in (1, -1) for turn in range(4)])
_CROPS = np.stack(
    [
        *(_view(scale) for scale in (1, 0.9, 0.8)),
        *(_view(0.92, right, down) for right in (-0.08, 0.08) for down in (-0.08, 0.08)),
        *(_view(degrees=degrees) for degrees in (-10, 10)),
    ]
)


def copy_groups(thumbnails: Pixels, labels: Indices) -> Indices:
    """A number for each of N×32×32 distinct grey thumbnails, which it shares with its copies."""
    index = _Index(thumbnails)
    everyone = np.arange(len(thumbnails))
    similarity = index.compare(everyone, _NEAREST[:2])[1]
    suspects = everyone[similarity.max(axis=1) >= _SIMILAR]
    others, similarity = index.compare(suspects, _NEAREST + _CROWD)
    # Trousers all look alike, so a copy must be far closer than the images that merely resemble it.
    usual = np.sort(similarity, axis=1)[:, len(_CROWD) - 1, None]
    stands_out = (similarity >= _SIMILAR) & (1 - similarity < _STANDS_OUT * (1 - usual))
    rows, ranks = np.nonzero(stands_out | (similarity >= _IDENTICAL))
    groups = components(len(thumbnails), suspects[rows], others[rows, ranks])
    # Where most of a class looks the same, as under a fixed camera, that is the class and not one photo.
    (group, label), counts = np.unique([groups, labels], axis=1, return_counts=True)
    crowds = group[(counts >= _LEAST_CROWD) & (2 * counts > np.bincount(labels)[label])]
    return np.where(np.isin(groups, crowds), len(groups) + everyone, groups)


@functools.cache
def _points(side: int) -> NDArray[np.float64]:
    """The pixel centres of a square, as rows of (x, y, 1)."""
    y, x = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) * 2 / side - 1
    return np.stack([x, y, np.ones_like(x)], axis=1)


@functools.cache
def _projections() -> tuple[Floats, Floats]:
    """Matrices from a thumbnail to the low cosine frequencies of each of its turns, and of its crops."""

    def projection(view: NDArray[np.float64]) -> NDArray[np.float64]:
        x, y, _ = np.linalg.inv(view) @ _points(SIDE).T
        window = np.sqrt(np.clip(1 - x**2, 0, 1) * np.clip(1 - y**2, 0, 1))
        across, down = np.mgrid[:_FREQUENCIES, :_FREQUENCIES].reshape(2, -1, 1)[:, 1:]
        waves = np.cos(across * (x + 1) * np.pi / 2) * np.cos(down * (y + 1) * np.pi / 2)
        waves -= np.average(waves, axis=1, weights=window)[:, None]
        return np.asarray(waves * window * np.hypot(across, down))  # photos have less of the higher ones

    turns, crops = (np.concatenate([*map(projection, views)], dtype=np.float32) for views in (_TURNS, _CROPS))
    return turns.T, crops.T


def _descriptors(thumbnails: Pixels, projection: Floats) -> Floats:
    """A row for each view of each image."""
    parts = np.array_split(thumbnails.reshape(-1, SIDE**2), len(thumbnails) // _AT_ONCE + 1)
    width = _FREQUENCIES**2 - 1
    return np.concatenate([unit_rows((part @ projection).reshape(-1, width), floor=1) for part in parts])


def _best(scores: Floats, count: int) -> tuple[Floats, Indices]:
    """The `count` highest of each row, and their columns."""
    if count == 1:
        columns = scores.argmax(axis=1)[:, None]
        return np.take_along_axis(scores, columns, axis=1), columns
    values, places = torch.from_numpy(scores).topk(min(count, scores.shape[1]))
    return values.numpy(), places.numpy()


def _members(cells: Indices, count: int) -> list[Indices]:
    order = np.argsort(cells.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(cells, minlength=count))[:-1])


class _Index:
    """Every turn of every image, sorted into cells so that a search reads only a few of them."""

    def __init__(self, thumbnails: Pixels) -> None:
        self.thumbnails = thumbnails
        self.turns = _descriptors(thumbnails, _projections()[0])
        self.centres = self.turns[:: _CELL_SIZE + 1]
        self.cells = _members(self._nearest_cells(self.turns, 1)[:, 0], len(self.centres))

    def _nearest_cells(self, descriptors: Floats, count: int) -> Indices:
        found = np.empty((len(descriptors), min(count, len(self.centres))), dtype=np.int64)
        for start in range(0, len(descriptors), _AT_ONCE):
            scores = descriptors[start : start + _AT_ONCE] @ self.centres.T
            for column in found[start : start + _AT_ONCE].T:
                column[:] = scores.argmax(axis=1)
                scores[np.arange(len(scores)), column] = -2
        return found

    def _search(self, images: Indices, per_cell: int) -> tuple[Floats, Indices]:
        """Scores and rows of `turns` for each image, in equal blocks for each of its crops."""
        crops = _descriptors(self.thumbnails[images], _projections()[1])
        probed = self._nearest_cells(crops, _PROBES)
        scores = np.full((probed.size, per_cell), -2, dtype=np.float32)
        found = np.zeros(scores.shape, dtype=np.int64)
        for cell, visits in zip(self.cells, _members(probed.ravel(), len(self.cells)), strict=True):
            cell = cell[: 8 * _CELL_SIZE]  # only blank images crowd a cell like that
            for start in range(0, len(visits) if len(cell) else 0, _AT_ONCE):
                part = visits[start : start + _AT_ONCE]
                queries = part // probed.shape[1]
                products = crops[queries] @ self.turns[cell].T
                owners, asking = cell // len(_TURNS), images[queries // len(_CROPS)]
                first, end = (np.searchsorted(owners, asking, side) for side in ("left", "right"))
                for turn in range((end - first).max()):  # an image is not its own copy
                    own = np.flatnonzero(first + turn < end)
                    products[own, first[own] + turn] = -2
                values, columns = _best(products, per_cell)
                scores[part, : values.shape[1]], found[part, : values.shape[1]] = values, cell[columns]
        return scores.reshape(len(images), -1), found.reshape(len(images), -1)

    def compare(self, images: Indices, ranks: tuple[int, ...]) -> tuple[Indices, Floats]:
        """The neighbours of those `ranks` of each of `images`, and the correlations of their detail."""
        count = ranks[-1] + 1
        others = np.zeros((len(images), count), dtype=np.int64)
        similarity = np.zeros(others.shape, dtype=np.float32)
        step = 64 * _AT_ONCE // count
        for start in range(0, len(images), step):
            part = images[start : start + step]
            scores, found = self._search(part, count // 2)
            rows, owners = np.arange(len(part)), found // len(_TURNS)
            for rank in range(count):
                best = scores.argmax(axis=1)
                other, turn = np.divmod(found[rows, best], len(_TURNS))
                crop = best // (scores.shape[1] // len(_CROPS))
                others[start + rows, rank] = other
                proposed = np.flatnonzero(scores[rows, best] >= _PROPOSED) if rank in ranks else rows[:0]
                for at in range(0, len(proposed), _AT_ONCE // 4):
                    pairs = proposed[at : at + _AT_ONCE // 4]
                    views = _CROPS[crop[pairs]] @ np.linalg.inv(_TURNS)[turn[pairs]]
                    first, second = self.thumbnails[other[pairs]], self.thumbnails[part[pairs]]
                    similarity[start + pairs, rank] = _aligned_similarity(first, second, views)
                scores[owners == other[:, None]] = -2
        return others[:, ranks], similarity[:, ranks]


def _blurred(images: Tensor, sigma: float, side: int = SIDE) -> Tensor:
    matrix = torch.from_numpy(blur_matrix(sigma, side))
    return matrix @ images @ matrix.T


def _aligned_similarity(fixed: Pixels, moving: Pixels, views: NDArray[np.float64]) -> Floats:
    """The correlation of the detail of each pair, once an affine map from `views` has been refined.

    The refinement is Lucas and Kanade's (1981), at half the size, with a gain and an offset in brightness.
    """
    first, second = torch.from_numpy(fixed).float(), torch.from_numpy(moving).float()
    half = SIDE // 2
    target, source = _blurred(first, 1.2, half), _blurred(second, 1.2, half)
    points = torch.from_numpy(_points(half)).float()
    spread = target.std(dim=(1, 2), keepdim=True) + 1e-3
    down, across = (slope.flatten(1)[:, None] * (half / 2) for slope in torch.gradient(target, dim=(1, 2)))
    values = target.flatten(1)[:, None]
    jacobian = torch.cat([across * points.T, down * points.T, values, spread.expand_as(values)], dim=1)
    jacobian *= _inside(points) / spread
    solver = torch.linalg.inv_ex(jacobian @ jacobian.mT + torch.eye(8))[0] @ jacobian / spread
    maps = torch.from_numpy(views[:, :2]).float()
    for _ in range(4):
        grid = (points @ maps.mT)[:, None]
        warped = grid_sample(source[:, None], grid, padding_mode="border", align_corners=False)[:, 0]
        step = ((warped - values) * solver).sum(dim=2)
        maps = maps - maps[..., :2] @ step[:, :6].view(-1, 2, 3) / (1 + step[:, 6, None, None]).clamp(min=0.5)
    points = torch.from_numpy(_points(SIDE)).float()
    grid = points @ maps.mT
    warped = grid_sample(second[:, None], grid.view(-1, SIDE, SIDE, 2), "bicubic", "border", False)[:, 0]
    shared = _inside(points) & _inside(grid)
    details = [(_blurred(each, 0.7) - _blurred(each, 2.0)).flatten(1) * shared for each in (first, warped)]
    one, other = (unit_rows(each.numpy(), floor=0.01) for each in details)
    return np.where(shared.sum(dim=1).numpy() > 0.4 * SIDE**2, (one * other).sum(axis=1), 0)


def _inside(points: Tensor) -> Tensor:
    """Away from the border and the corners, which crops and rotations lose or fill."""
    x, y = points[..., 0], points[..., 1]
    return (x.abs() < 0.9) & (y.abs() < 0.9) & (x * x + y * y < 0.9)
