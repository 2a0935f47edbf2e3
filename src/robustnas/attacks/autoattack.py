"""APGD-CE, Square and AutoAttack (Croce and Hein, 2020), through pyautoattack."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from robustnas.attacks.base import ATTACKS, Attacked, Target, in_batches, on_survivors, per_image
from robustnas.attacks.gradient import GradientAttack
from robustnas.attacks.norms import EitherNorm
from robustnas.attacks.scaling import WORKABLE, LogitRange
from robustnas.core.notices import note, warn
from robustnas.core.settings import Count

BLACK_BOX_WINS = (
    "Square, a black-box attack, broke images that the gradient attacks missed. "
    "Gradients may be masked, so the figures may overstate robustness. Add block-flip."
)
_SMALLEST_L2_SQUARE = 5
# The library logs zero gradients at every restart. The result says so once.
_QUIET = logging.Logger("pyautoattack", logging.ERROR)


@contextmanager
def _float32_by_default() -> Iterator[None]:
    """The library mixes float32 with tensors of the default type."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class LibraryAttack(EitherNorm):
    """Runs pyautoattack's attacks in turn ourselves, since its driver clears Python's trace hook."""

    def suffices_without_gradients(self, image_shape: tuple[int, ...]) -> bool:
        return False  # Square alone leaves a robust model several points too high

    def _library(self, target: Target) -> Any:
        """An object that holds the four standard attacks, set up for `target`."""
        from pyautoattack import AutoAttack

        def model(images: Tensor) -> Tensor:
            # The library works in float32, writes into logits, and after a tie may pass no images.
            if not len(images):
                return images.new_zeros(0, 2)
            return target.model(images.to(target.images.dtype)).to(torch.float32, copy=True)

        seed, norm = int(torch.randint(2**31, ())), self.norm.capitalize()
        library = AutoAttack(model, eps=self.eps, norm=norm, seed=seed, device=target.images.device)
        for part in (library.apgd, library.apgd_targeted):
            part.logger = _QUIET
        return library

    def _square_fits(self, image_shape: tuple[int, ...]) -> bool:
        return self.norm == "linf" or min(image_shape[1:]) >= _SMALLEST_L2_SQUARE

    def _continue(self, so_far: Attacked, part: Any, target: Target) -> Attacked:
        """`part` on the images that are still unbroken, gathered into full batches."""

        def gathered(rows: Tensor) -> Attacked:
            survivors = target.at(target.images, rows)
            return in_batches(
                survivors, lambda batch: self._run_part(part, survivors.at(survivors.images, batch))
            )

        return on_survivors(so_far, gathered)

    def _run_part(self, part: Any, survivors: Target) -> Attacked:
        clean = survivors.images.to(torch.float32, memory_format=torch.contiguous_format)
        with torch.no_grad(), _float32_by_default():
            images = part.perturb(clean.clone(), survivors.labels.clone())
        sizes = (images - clean).flatten(1).norm(torch.inf if self.is_linf() else 2, dim=1)
        valid = (sizes > 0) & (sizes <= self.eps * (1 + 1e-5) + 1e-6)  # false for NaN too
        return survivors.judged(torch.where(per_image(valid, images), images, survivors.images))


@ATTACKS.register("square")
class Square(LibraryAttack):
    """Random search that needs no gradient (Andriushchenko et al., 2020), set up as in AutoAttack."""

    needs_gradient: ClassVar[bool] = False

    queries: Count = 5000

    def why_not_applicable(self, image_shape: tuple[int, ...]) -> str | None:
        return None if self._square_fits(image_shape) else "Square in l2 needs images of at least 5×5 pixels"

    def run(self, target: Target) -> Attacked:
        if self.eps == 0:
            return target.untouched()
        square = self._library(target).square
        square.n_queries = self.queries
        return self._continue(target.untouched(), square, target)


@ATTACKS.register("apgd-ce")
class ApgdCe(LibraryAttack, GradientAttack):
    """Projected gradient descent on the cross-entropy that adapts its own step: AutoAttack's first part."""

    steps: Count = 100

    def run(self, target: Target) -> Attacked:
        if self.eps == 0:
            return target.untouched()
        return self._continue(target.untouched(), self._library(target).apgd, target)

    def _library(self, target: Target) -> Any:
        library = super()._library(target)
        library.apgd.n_iter = library.apgd_targeted.n_iter = library.fab.n_iter = self.steps
        library.apgd.eot_iter = self.eot
        library.fab.targeted = True
        return library


@ATTACKS.register("autoattack")
class StandardAutoAttack(ApgdCe):
    """The standard strong test: four attacks in turn, each on the images that are still unbroken.

    They are APGD-CE, targeted APGD-DLR, targeted FAB and Square.
    With `eot`, it is the authors' version for random models: APGD-CE and untargeted APGD-DLR.
    """

    pools_survivors: ClassVar[bool] = True

    queries: Count = 5000

    def logit_range(self) -> LogitRange:
        return WORKABLE

    def run(self, target: Target) -> Attacked:
        if self.eps == 0:
            return target.untouched()
        library = self._library(target)
        with torch.no_grad():
            classes = target.model(target.images[:1]).shape[1]
        version = self._standard if self.eot == 1 else self._for_random_models
        result = version(library, target, classes)
        if (self.steps, self.queries) != (100, 5000):
            note("autoattack: its steps or queries were changed, so it is not the standard version.")
        return result

    def _standard(self, library: Any, target: Target, classes: int) -> Attacked:
        library.square.n_queries = self.queries
        library.fab.n_target_classes = library.apgd_targeted.n_target_classes = min(classes - 1, 9)
        if classes < 10:
            note(f"autoattack: the targeted attacks try {classes - 1} of the usual 9 targets.")
        result = self._continue(target.untouched(), library.apgd, target)
        if classes >= 4:
            result = self._continue(result, library.apgd_targeted, target)
        else:
            note("autoattack: targeted APGD-DLR needs four classes, and was left out.")
        result = self._continue(result, library.fab, target)
        if not self._square_fits(target.images.shape[1:]):
            note("autoattack: the images are too small for Square in l2, which was left out.")
            return result
        final = self._continue(result, library.square, target)
        if result.survived.sum() - final.survived.sum() > max(1, 0.002 * len(target.images)):
            warn(BLACK_BOX_WINS)
        return final

    def _for_random_models(self, library: Any, target: Target, classes: int) -> Attacked:
        note("autoattack: with eot, it is the version for random models: APGD-CE and APGD-DLR.")
        result = self._continue(target.untouched(), library.apgd, target)
        if classes < 3:
            note("autoattack: APGD-DLR needs three classes, and was left out.")
            return result
        dlr = copy.copy(library.apgd)
        dlr.loss = "dlr"
        return self._continue(result, dlr, target)
