"""The one gradient loop behind every norm and semantic attack."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from robustnas.attacks.base import Attacked, Target, input_gradient, is_correct, per_image
from robustnas.attacks.threats import Threat, rescaled

Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="sum")


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """Carlini and Wagner's loss (ES-CRNA-ME, Eq. 4), without the floor that would stop its gradient."""
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return (others.amax(dim=1) - logits.gather(1, labels[:, None])[:, 0]).sum()


def compacts_after(step: int, device: torch.device) -> bool:
    """Dropping broken images stalls an accelerator, so there it is done at steps 1, 2, 4 and so on."""
    return device.type == "cpu" or (step > 0 and step & (step - 1) == 0)


@dataclass(frozen=True)
class Ascent:
    """Projected steepest ascent (ES-CRNA-ME, Eqs. 3 and 5), with Dong et al.'s momentum if it is not 0."""

    threat: Threat
    steps: int
    step: float | tuple[float, ...]
    """The length of every step, or of each."""
    loss: Loss = cross_entropy
    momentum: float = 0.0
    eot: int = 1

    def __call__(self, target: Target, start: Tensor | None = None) -> tuple[Attacked, Tensor]:
        """The attacked images and their perturbations. Without `start`, it begins at the clean images."""
        if self.eot > 1 and target.keep != "last":
            # A random model errs at some iterate by luck alone, so only the last is tested, by a new draw.
            attacked, last = self(replace(target, keep="last"), start)
            return target.judged(attacked.images), last
        images, labels = target.images, target.labels
        current = torch.zeros_like(images) if start is None else start
        # `kept` and `survived` cover the whole batch; the rest only its `rows` that are still attacked.
        kept, survived = current.clone(), target.untouched().survived
        rows = torch.arange(len(images), device=images.device)
        velocity = torch.zeros_like(current) if self.momentum else rows.new_empty(len(rows))
        for step in range(self.steps + 1):
            final = step == self.steps
            if final and target.keep == "last":
                kept = current
                break
            if step == 0 and start is None and self.loss is cross_entropy:
                gradient = target.clean_gradient()
            else:
                point = current.detach().requires_grad_(not final)
                logits = target.model(self.threat.apply(images, point))
                if target.keep != "last":
                    alive, wrong = survived[rows], ~is_correct(logits, labels)
                    replaces = wrong if target.keep == "worst" else wrong & alive
                    _copy_rows(kept, rows, current, replaces | alive if final else replaces)
                    survived[rows] &= ~wrong
                loss = self.loss(logits, labels)  # also of the last iterate, for a loss that keeps a record
                if final or (target.keep == "first" and images.is_cpu and not survived.any()):
                    break
                gradient = input_gradient(loss, point)
            for _ in range(self.eot - 1):  # a sum will do for the mean, as only its direction is used
                point = current.detach().requires_grad_()
                loss = self.loss(target.model(self.threat.apply(images, point)), labels)
                gradient = gradient + input_gradient(loss, point)
            if self.momentum:
                gradient = velocity = self.momentum * velocity + rescaled(gradient, _mean_size)
            length = self.step[step] if isinstance(self.step, tuple) else self.step
            current = self.threat.project(images, self.threat.direction(gradient).mul_(length).add_(current))
            if target.keep == "first" and compacts_after(step, images.device):
                alive = survived[rows].nonzero()[:, 0]
                if not len(alive):
                    break
                if len(alive) < len(rows):
                    rows, images, labels, current, velocity = (
                        t.index_select(0, alive) for t in (rows, images, labels, current, velocity)
                    )
        return Attacked(self.threat.apply(target.images, kept).clamp(0, 1), survived), kept


def _copy_rows(whole: Tensor, rows: Tensor, values: Tensor, chosen: Tensor) -> None:
    """Copying only the chosen rows is quicker on a CPU, but would stall an accelerator."""
    if not whole.is_cpu:
        whole[rows] = torch.where(per_image(chosen, values), values, whole[rows])
    elif len(indices := chosen.nonzero()[:, 0]):
        whole.index_copy_(0, rows[indices], values.index_select(0, indices))


def _mean_size(values: Tensor) -> Tensor:
    return per_image(values.flatten(1).abs().mean(dim=1), values)
