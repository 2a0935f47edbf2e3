"""Cuts the splits that a data set lacks. An image's split follows from its content."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from robustnas.core.seeds import derive_seed
from robustnas.data.cache import RecordFile, cache_of
from robustnas.data.dataset import ROLES, Indices, Role, Source, Split, by_class, hold_out
from robustnas.data.hashing import Hashes, positions
from robustnas.data.stores import identified

_TRAIN, _VALIDATION, _TEST = range(3)
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1
_MOST_TEST_BY_POSITION = 10_000
_PLACED = np.dtype([("hash", "<u8"), ("role", "u1")])


def given_splits(source: Source) -> dict[Role, Split]:
    """Without a test split, the validation split is the test set."""
    given = dict(source.splits)
    if "validation" in given and "test" not in given:
        given["test"] = given.pop("validation")
    return given


@dataclass(frozen=True)
class Splitter:
    classes: int
    seed: int
    path: Path | None
    """Where the data is. The cache remembers under it which split each image was given."""

    @property
    def _most_validation(self) -> int:
        return max(5_000, 10 * self.classes)

    def completed(self, given: dict[Role, Split]) -> tuple[dict[Role, Split], str]:
        """All three splits, and how they came about, in words."""
        pool, missing = given["train"], [role for role in ROLES if role not in given]
        published = not pool.decoding and "test" not in missing  # arrays, which do not grow
        if pool.legacy or published:
            cut = self._by_position(identified(pool), missing)
            rule = "as release 0.1 did" if pool.legacy else "evenly from each class"
        if not pool.legacy and (not published or _parts_copies(cut)):
            cut, rule = self._by_content(identified(pool), missing), "by content"
        how = f"{' and '.join(missing)} images cut {rule}" if missing else "splits as given"
        return {role: {**given, **cut}[role] for role in ROLES}, how

    def _by_position(self, pool: Split, missing: list[Role]) -> dict[Role, Split]:
        cut: dict[Role, Split] = {}
        if "test" in missing:
            pool, cut["test"] = hold_out(pool, _TEST_SHARE, _MOST_TEST_BY_POSITION, self.seed)
        if "validation" in missing:
            pool, cut["validation"] = hold_out(pool, _VALIDATION_SHARE, self._most_validation, self.seed)
        return {"train": pool, **cut}

    def _by_content(self, pool: Split, missing: list[Role]) -> dict[Role, Split]:
        # Sorting by a hash mixes the classes, and gives an order that no file's name can change.
        pool = pool.subset(np.lexsort((pool.labels, self._uniform(pool.hashes(), "order"))))
        if not missing or not len(pool):
            return dict.fromkeys([*missing, "train"], pool)
        distinct, picture_of = np.unique(pool.hashes(), return_inverse=True)
        roles, is_new = self._remembered_roles(distinct, picture_of, pool.labels, missing)
        roles = roles[picture_of]
        cut = {role: pool.subset(np.flatnonzero(roles == ROLES.index(role))) for role in ("train", *missing)}
        if is_new and len(distinct) < len(pool) and len(distinct) < 3 * self.classes:
            # With nothing but copies, they must be parted. Loading warns of that.
            cut |= self._by_position(cut["train"], [role for role in missing if not len(cut[role])])
        return cut

    def _uniform(self, hashes: Hashes, purpose: str) -> NDArray[np.float64]:
        """A number in [0, 1) for each hash, by SplitMix64's finaliser."""
        mixed = hashes ^ np.uint64(derive_seed(self.seed, purpose))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return (mixed >> np.uint64(11)) / 2.0**53

    def _remembered_roles(
        self, distinct: Hashes, picture_of: Indices, labels: Indices, missing: list[Role]
    ) -> tuple[Indices, bool]:
        """Each distinct image's split, and whether none of them had one before.

        A small class lends images to the splits that it would miss, and which ones depends on its other
        images. So that editing the class moves nothing, images keep the split that they first had.
        """
        if self.path is None:
            return self._roles(distinct, picture_of, labels, missing, np.full(len(distinct), -1)), True
        folder = cache_of(self.path)
        file = RecordFile(folder / f"splits-{'-'.join(missing)}-{self.seed}", _PLACED)
        with FileLock(folder / "lock"):
            records = file.read()
            records = records[records["role"] <= _TEST][::-1]
            records = records[np.unique(records["hash"], return_index=True)[1]]  # each image's latest
            earlier = np.append(records["role"].astype(np.int64), -1)[positions(records["hash"], distinct)]
            roles = self._roles(distinct, picture_of, labels, missing, earlier)
            if all(ROLES.index(role) in roles for role in missing):  # otherwise nothing can train on it
                placed = zip(distinct[roles != earlier], roles[roles != earlier], strict=True)
                file.append(np.fromiter(placed, _PLACED))
        return roles, bool((earlier < 0).all())

    def _roles(
        self, distinct: Hashes, picture_of: Indices, labels: Indices, missing: list[Role], earlier: Indices
    ) -> Indices:
        draw = self._uniform(distinct, "test")
        left = len(distinct) * (1 - _TEST_SHARE if "test" in missing else 1)
        share = min(_VALIDATION_SHARE, self._most_validation / left)
        roles = np.where(self._uniform(distinct, "validation") < share, _VALIDATION, _TRAIN)
        if "test" in missing:
            roles[draw < _TEST_SHARE] = _TEST
        free = earlier < 0
        roles[~free] = earlier[~free]
        for members in by_class(labels, np.arange(len(labels))):
            pictures = np.unique(picture_of[members])
            _reach_every_split(roles, pictures[np.argsort(draw[pictures])], free, "test" in missing)
            free[pictures] = False  # one that is in two classes is settled by the first
        if _VALIDATION not in roles:  # deleted since; unlike a test image, it may have been trained on
            for members in by_class(labels, np.flatnonzero(roles[picture_of] == _TRAIN)):
                pictures = np.unique(picture_of[members])
                if len(pictures) > 1:
                    roles[pictures[draw[pictures].argmin()]] = _VALIDATION
        return roles


def _parts_copies(cut: dict[Role, Split]) -> bool:
    return "validation" in cut and bool(np.isin(cut["validation"].hashes(), cut["train"].hashes()).any())


def _reach_every_split(roles: Indices, pictures: Indices, free: NDArray[np.bool_], with_test: bool) -> None:
    """Move `free` images of one class until it has one to train on, one to test and one to validate."""

    def lend(role: int, donor: int, least_left: int, last: bool = False) -> None:
        held = pictures[roles[pictures] == donor]
        if role not in roles[pictures] and len(held) > least_left and len(movable := held[free[held]]):
            roles[movable[-1 if last else 0]] = role

    lend(_TRAIN, _VALIDATION, 0, last=True)
    lend(_TRAIN, _TEST, 0, last=True)
    if _TRAIN not in roles[pictures]:  # its training images were deleted
        roles[pictures[-1]] = _TRAIN
    if with_test:
        lend(_TEST, _VALIDATION, 0)
        lend(_TEST, _TRAIN, 1)
    lend(_VALIDATION, _TRAIN, 1)
    lend(_VALIDATION, _TEST, 1, last=True)
