"""Cuts the splits that a data set lacks, out of whole groups, and keeps given splits apart."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from robustnas.data.dataset import Indices, Role, by_class
from robustnas.data.groups import Grouping
from robustnas.data.hashing import Hashes, uniform

TRAIN, VALIDATION, TEST = range(3)
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1


def most_validation(classes: int) -> int:
    return max(5_000, 10 * classes)


def in_two_classes(hashes: Hashes, labels: Indices) -> NDArray[np.bool_]:
    order = np.lexsort((labels, hashes))
    hashes_in_order, labels = hashes[order], labels[order]
    clashes = (hashes_in_order[1:] == hashes_in_order[:-1]) & (labels[1:] != labels[:-1])
    return np.isin(hashes, hashes_in_order[1:][clashes])


def related_to_earlier(groups: Indices, roles: Indices) -> NDArray[np.bool_]:
    """The validation and test images whose group is also in a split that a model sees before theirs."""
    earliest = np.full(groups.max() + 1, TEST)
    np.minimum.at(earliest, groups, roles)
    return np.asarray(roles > earliest[groups])


def group_identities(hashes: Hashes, grouping: Grouping) -> Hashes:
    """For each image, what its group's split is drawn from: its key, which outlasts adding images to it,
    or else its least hash."""
    _, inverse, counts = np.unique(grouping.keys, return_inverse=True, return_counts=True)
    values = np.where((grouping.keys > 0) & (counts[inverse] > 1), grouping.keys, hashes | np.uint64(2**63))
    least = np.full(grouping.groups.max() + 1, np.iinfo(np.uint64).max, dtype=np.uint64)
    np.minimum.at(least, grouping.groups, values)
    return least[grouping.groups] & np.uint64(2**63 - 1)


def draw_roles(identities: Hashes, labels: Indices, missing: Collection[Role], seed: int) -> Indices:
    """Each image's split. Groups draw independently, so adding one moves no other.

    The exception is a class with so few groups that a split would get none of them, or training too few.
    """
    distinct, groups = np.unique(identities, return_inverse=True)
    with_test = "test" in missing
    left = len(labels) * (1 - TEST_SHARE if with_test else 1)
    share = min(VALIDATION_SHARE, most_validation(int(labels.max()) + 1) / left)
    draws = uniform(distinct, seed, "test")
    roles = np.where(uniform(distinct, seed, "validation") < share, VALIDATION, TRAIN)
    if with_test:
        roles[draws < TEST_SHARE] = TEST
    movable = np.ones(len(distinct), dtype=bool)
    for members in by_class(labels, np.arange(len(labels))):
        own, sizes = np.unique(groups[members], return_counts=True)
        order = np.argsort(draws[own])
        roles[own[order]] = _repaired(roles[own[order]], sizes[order], movable[own[order]], with_test)
        movable[own] = False  # a group in several classes is settled by the first
    return roles[groups]


def _repaired(roles: Indices, sizes: Indices, movable: NDArray[np.bool_], with_test: bool) -> Indices:
    """`roles` holds the groups of one class, in the order of their draws."""

    def move(donor: int, role: int, keep: int, place: int) -> bool:
        able = np.flatnonzero((roles == donor) & movable)
        if (roles == donor).sum() > keep and len(able):
            roles[able[place]] = role
            return True
        return False

    def is_short() -> bool:
        return bool(2 * sizes[roles == TRAIN].sum() < sizes.sum())

    if TRAIN not in roles:
        _ = move(VALIDATION, TRAIN, 0, -1) or move(TEST, TRAIN, 0, -1)
    if with_test and TEST not in roles:
        _ = move(VALIDATION, TEST, 0, 0) or move(TRAIN, TEST, 1, 0)
    # Among large groups, one that is tiny does not test its class.
    while (
        with_test
        and sizes.max() > 3
        and 20 * sizes[roles == TEST].sum() < sizes.sum()
        and move(TRAIN, TEST, 2, 0)
    ):
        pass
    if VALIDATION not in roles:
        _ = move(TRAIN, VALIDATION, 1, 0) or move(TEST, VALIDATION, 1, -1)
    while is_short() and (move(VALIDATION, TRAIN, 1, -1) or move(TEST, TRAIN, 1, -1)):
        pass
    return roles
