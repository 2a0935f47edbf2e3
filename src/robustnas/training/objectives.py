"""What a training step minimises, and which attacks watch over it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustnas.attacks.base import ATTACKS, Attack, Clean, Target
from robustnas.attacks.composite import Composite
from robustnas.attacks.norms import Fgsm, Iterative, PgdLinf
from robustnas.attacks.suites import at_radius
from robustnas.core.errors import UsageError
from robustnas.core.settings import parse_spec
from robustnas.networks.frozen import frozen
from robustnas.training.recipes import Recipe

_PAPER_STEP = 0.01 / (8 / 255)


class Objective:
    def __init__(self, recipe: Recipe, channels: int) -> None:
        self._recipe = recipe
        self._attacks = {name: a for name, a in _training_attacks(recipe).items() if a.applies_to(channels)}
        if recipe.objective == "multi" and not self._attacks:
            raise UsageError(
                "None of the recipe's threats applies to these images. Add one that needs no colour."
            )

    def watched(self) -> dict[str, Attack]:
        """What to measure on the validation images after each epoch."""
        eps = self._recipe.eps
        if self._recipe.objective == "standard":
            return {"clean": Clean()}
        threats = self._attacks if self._recipe.objective == "multi" else {}
        return {**threats, "clean": Clean(), "fgsm": Fgsm(eps=eps), "pgd-linf": PgdLinf(eps=eps, steps=10)}

    def merit(self, accuracy: dict[str, float]) -> float:
        """Robust accuracy. Standard training has next to none, so there it is the clean accuracy."""
        names = {"standard": ["clean"], "multi": list(self._attacks)}.get(
            self._recipe.objective, ["pgd-linf"]
        )
        return sum(accuracy[name] for name in names) / len(names)

    def attacked(self, network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """The images to train on. They are made in eval mode, so BN sees each batch only once."""
        attacks = list(self._attacks.values())
        if not attacks:
            return images
        if self._recipe.combine == "random" and len(attacks) > 1:
            attacks = [attacks[int(torch.randint(len(attacks), ()))]]
        with frozen(network, images) as model:
            # Cross-entropy against the clean prediction has the gradient of TRADES's KL term.
            aim = model(images).softmax(dim=1) if self._recipe.objective == "trades" else labels
            candidates = [attack.run(Target(model, images, aim, keep="last")).images for attack in attacks]
            if len(candidates) == 1:
                return candidates[0]
            losses = torch.stack([F.cross_entropy(model(x), labels, reduction="none") for x in candidates])
        return torch.stack(candidates)[losses.argmax(dim=0), torch.arange(len(images), device=images.device)]

    def loss(
        self, model: nn.Module, images: Tensor, attacked: Tensor, labels: Tensor, auxiliary: bool
    ) -> Tensor:
        trades = self._recipe.objective == "trades"
        inputs = images if trades else attacked
        logits, side = model(inputs, with_auxiliary=True) if auxiliary else (model(inputs), None)
        loss = F.cross_entropy(logits, labels)
        if side is not None:
            loss = loss + self._recipe.auxiliary * F.cross_entropy(side, labels)
        if trades:  # Zhang et al. (2019), Eq. 5
            moved, clean = model(attacked).log_softmax(dim=1), logits.log_softmax(dim=1)
            loss = loss + self._recipe.beta * F.kl_div(moved, clean, reduction="batchmean", log_target=True)
        return loss


def _training_attacks(recipe: Recipe) -> dict[str, Attack]:
    if recipe.objective == "standard":
        return {}
    if recipe.objective == "fast":  # Wong et al. (2020)
        return {"fast": PgdLinf(eps=recipe.eps, steps=1, step=recipe.step or 1.25 * recipe.eps)}
    if recipe.objective == "multi":
        return {text: _threat(text, recipe) for text in recipe.threats}
    step = recipe.step or recipe.eps * max(_PAPER_STEP, 1.25 / recipe.steps)
    return {"pgd": PgdLinf(eps=recipe.eps, steps=recipe.steps, step=step, start="jitter")}


def _threat(text: str, recipe: Recipe) -> Attack:
    """The recipe's step count, and its radius for l∞ attacks, unless the text sets its own."""
    name, settings = parse_spec(text)
    kind = ATTACKS.lookup(name)
    if "eps" not in settings and issubclass(kind, Fgsm | PgdLinf | Composite):
        text = at_radius(text, recipe.eps)
    return ATTACKS.create(text, **({"steps": recipe.steps} if issubclass(kind, Iterative) else {}))
