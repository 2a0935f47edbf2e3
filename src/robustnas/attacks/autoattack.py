"""APGD-CE and standard AutoAttack (Croce and Hein, 2020), through pyautoattack."""

import functools
from typing import Any, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from robustnas.attacks.base import ATTACKS, Attack, Attacked, Target, on_survivors
from robustnas.attacks.norms import DEFAULT_EPS, on_pixel_scale
from robustnas.core.settings import Amount, Count

BLACK_BOX_WINS = (
    "Square, a black-box attack, broke images that the gradient attacks missed. "
    "Gradients may be masked, so the figures may overstate robustness."
)


def _run_part(part: Any, target: Target, rows: Tensor) -> Attacked:
    survivors = target.at(target.images, rows)
    with torch.no_grad():
        images = part.perturb(survivors.images.clone(), survivors.labels.clone())
    return survivors.judged(torch.where(images.isfinite(), images, survivors.images))


@ATTACKS.register("apgd-ce")
class ApgdCe(Attack):
    eps: Amount = DEFAULT_EPS
    norm: Literal["linf", "l2"] = "linf"
    steps: Count = 100

    @model_validator(mode="after")
    def _suits_the_norm(self) -> Self:
        if self.norm == "linf":
            on_pixel_scale(self.eps)
        elif "eps" not in self.model_fields_set:
            raise ValueError("give eps with norm=l2, such as eps=0.5")
        return self

    def run(self, target: Target) -> Attacked:
        if self.eps == 0:
            return target.untouched()
        return on_survivors(
            target.untouched(), functools.partial(_run_part, self._library(target).apgd, target)
        )

    def is_linf(self) -> bool:
        return self.norm == "linf"

    def budget_text(self) -> str:
        return super().budget_text() if self.is_linf() else f"l2 {self.eps:g}"

    def _library(self, target: Target) -> Any:
        """The four standard attacks. We run them in turn, since their driver clears Python's trace hook."""
        from pyautoattack import AutoAttack

        seed, norm = int(torch.randint(2**31, ())), self.norm.capitalize()
        library = AutoAttack(target.model, eps=self.eps, norm=norm, seed=seed, device=target.images.device)
        library.apgd.n_iter = library.apgd_targeted.n_iter = library.fab.n_iter = self.steps
        library.fab.targeted = True
        return library


@ATTACKS.register("autoattack")
class StandardAutoAttack(ApgdCe):
    """APGD-CE, targeted APGD-DLR, targeted FAB and Square, each on the images that are still unbroken."""

    queries: Count = 5000

    def run(self, target: Target) -> Attacked:
        if self.eps == 0:
            return target.untouched()
        library, classes = self._library(target), target.model(target.images[:1]).shape[1]
        library.square.n_queries = self.queries
        library.fab.n_target_classes = library.apgd_targeted.n_target_classes = min(classes - 1, 9)
        if classes < 10:
            target.notes.append(f"autoattack: the targeted attacks use {classes - 1} target classes, not 9.")
        if classes < 4:
            target.notes.append("autoattack: targeted APGD-DLR needs four classes, and was left out.")
        if (self.steps, self.queries) != (100, 5000):
            target.notes.append(
                "autoattack: its steps or queries were changed, so it is not the standard version."
            )
        result = target.untouched()
        for part in (library.apgd, *[library.apgd_targeted] * (classes >= 4), library.fab):
            result = on_survivors(result, functools.partial(_run_part, part, target))
        final = on_survivors(result, functools.partial(_run_part, library.square, target))
        if result.survived.sum() - final.survived.sum() > max(1, 0.002 * len(target.images)):
            target.warnings.append(BLACK_BOX_WINS)
        return final
