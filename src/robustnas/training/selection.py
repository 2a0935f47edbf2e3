"""What an epoch's validation decides: whether it is kept, and whether training has collapsed."""

from robustnas.training.history import History
from robustnas.training.recipes import Recipe
from robustnas.training.validation import Verdict

_STANDARD_ERRORS = 1.5
_MOST_ATTACK_STEPS = 10


def keeps_epoch(history: History, verdict: Verdict) -> bool:
    """Whether the epoch being closed replaces the kept one, which `history` then records.

    The best of several noisy scores is partly luck, so a later epoch loses only to a clearly better one.
    """
    keeps = verdict.score + _STANDARD_ERRORS * verdict.error >= history.peak_score
    if keeps:
        history.best_epoch, history.best_score = len(history.epochs) + 1, verdict.score
    history.peak_score = max(history.peak_score, verdict.score)
    return keeps


def overfits_catastrophically(accuracy: dict[str, float], earlier: list[dict[str, float]]) -> bool:
    """One step no longer fools the network, but PGD does, far more than at its best (Wong et al., 2020)."""
    if "fgsm" not in accuracy:
        return False
    best, robust = max((each["pgd-linf"] for each in earlier), default=0.0), accuracy["pgd-linf"]
    return accuracy["fgsm"] - robust > 0.2 and robust < max(best / 2, best - 0.1, 0.05)


def handle_collapse(history: History, verdict: Verdict, recipe: Recipe, steps: int | None) -> bool:
    """Warn of catastrophic overfitting. Returns whether to go back, with the attack that `history` names.

    `steps` are those of the present attack, or None if it cannot be made stronger.
    """
    accuracy, epoch = verdict.accuracy, len(history.epochs) + 1
    if not overfits_catastrophically(accuracy, [each["validation"] for each in history.epochs]):
        return False
    fault = (
        f"Catastrophic overfitting in epoch {epoch}: {accuracy['fgsm']:.0%} under FGSM, but "
        f"{accuracy['pgd-linf']:.0%} under PGD."
    )
    if not (recipe.recover and steps and epoch < recipe.epochs):
        if not history.warnings:
            history.warnings.append(f"{fault} The best epoch is kept. Try the pgd recipe.")
        return False
    history.attack_steps = max(min(2 * steps + 1, _MOST_ATTACK_STEPS), steps)
    kept = f"epoch {history.best_epoch}" if history.best_epoch else "its start"
    history.warnings.append(f"{fault} Training went back to {kept}, and on with PGD-{history.attack_steps}.")
    return True
