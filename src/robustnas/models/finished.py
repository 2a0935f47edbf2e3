"""The finished model of a training's folder, which is kept for as long as it is whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustnas.core.errors import UsageError
from robustnas.core.progress import log
from robustnas.networks.weights import DamagedFileError, State, read_tensor_file, tensors_digest
from robustnas.runs.folder import CHECKPOINT, MODEL, RunFolder
from robustnas.runs.journal import Journal
from robustnas.spaces.saved import ModelCard, card_from


@dataclass(frozen=True)
class Finished:
    state: State
    card: ModelCard
    history: dict[str, Any]
    """`best_epoch`, `epochs`, `warnings`, `path`, `images` and `seconds`, as far as they are known."""
    untraced: str | None
    """Why the file cannot be opened without the model's code, if that is so."""


def finished_model(folder: RunFolder, expected: ModelCard, seconds: float | None = None) -> Finished | None:
    """None if there is none or it is damaged, so that training goes on from its checkpoint.

    `seconds` is how long its training took. By default the checkpoint is asked.
    """
    path = folder.path / MODEL
    if not path.exists():
        return None
    try:
        state, details = read_tensor_file(path, "model")
        card = card_from(details, path)
    except DamagedFileError:
        log.warning("%s is damaged, and is made again.", path)
        return None
    if card.training.get("run") == folder.identity:
        seconds = seconds or _best_of(folder.path / CHECKPOINT)[1].get("seconds", 0.0)
        return Finished(state, card, card.training | {"seconds": seconds}, details.get("untraced"))
    if (
        card.training
        or folder.has_checksums
        or (card.arch, card.skeleton) != (expected.arch, expected.skeleton)
    ):
        raise UsageError(
            f"{path} comes from another training than this folder's. Put the right file back, or move it "
            "away to have the model made again."
        )
    return Finished(state, card, _first_release_history(folder, state), None)


def _first_release_history(folder: RunFolder, state: State) -> dict[str, Any]:
    """Its models name no run, and its journals no weights. Only the checkpoint shows that they are a pair."""
    best, history = _best_of(folder.path / CHECKPOINT)
    if tensors_digest(best) != tensors_digest(state):
        Journal(folder.path).set_aside()
        history = {key: (folder.result() or {}).get(key) for key in ("best_epoch", "epochs")}
    return {key: value for key, value in history.items() if value is not None}


def _best_of(checkpoint: Path) -> tuple[State, dict[str, Any]]:
    try:
        tensors, details = read_tensor_file(checkpoint, "checkpoint")
    except UsageError:
        return {}, {}
    best = {
        name.removeprefix("best/"): tensor
        for name, tensor in tensors.items()
        if name.startswith("best/") and not name.startswith("best/auxiliary_head.")
    }
    return best, details["history"]
