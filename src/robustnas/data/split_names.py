"""The names that people give to training, validation and test data."""

import re
from collections.abc import Iterable

from robustnas.data.dataset import Role

PLAIN_ROLES: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ROLES: dict[str, Role] = {
    **PLAIN_ROLES,
    **dict.fromkeys(("trn", "trainval"), "train"),
    **dict.fromkeys(("validate", "validating", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("tst", "tests", "holdout", "heldout"), "test"),
}
_JOINED = re.compile(r"[xy]?(\w+?)(?:sets?|data|dataset|images|imgs|labels|[xy])?")


def words_of(name: str) -> list[str]:
    """`seg_train`, `TrainSet2` and `train-images` as their words, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _role_of_word(word: str) -> Role | None:
    joined = _JOINED.fullmatch(word)
    return _ROLES.get(joined[1]) if joined else None


def role_of(name: str) -> Role | None:
    """The split that a folder, a file, an array or a cell is named after, if it names just one."""
    roles = {role for word in words_of(name) if (role := _role_of_word(word))}
    if roles == {"train", "validation"}:
        return "train"
    return roles.pop() if len(roles) == 1 else None


def role_among(names: Iterable[str]) -> Role | None:
    """The split of the first of `names` that is named after one."""
    return next(filter(None, map(role_of, names)), None)


def without_role(name: str) -> str:
    """`cats` from `train_cats`."""
    return "_".join(word for word in words_of(name) if not _role_of_word(word))


def unknown_splits(names: Iterable[str]) -> set[str]:
    """Beside names of splits, those that name none, and variants such as `test_fog` beside `test`."""
    words = {name: {word for word in words_of(name) if not word.isdecimal()} for name in set(names)}
    roles = {name: role for name in words if (role := role_of(name))}
    variants = {
        n for n in roles if any(roles[n] == roles[other] and words[n] > words[other] for other in roles)
    }
    return variants | (words.keys() - roles.keys()) if roles else set()
