"""What our gradient attacks share: EOT, and the size of logits that they can work with."""

import torch

from robustnas.attacks.base import Attack
from robustnas.attacks.scaling import USUAL, LogitRange
from robustnas.core.settings import Count
from robustnas.networks.frozen import Classifier


class GradientAttack(Attack):
    eot: Count = 1
    """For a random model: how many draws each gradient is averaged over (Athalye et al., 2018)."""

    def logit_range(self) -> LogitRange | None:
        """Logits outside it are rescaled. None for a loss that their size does not affect."""
        return USUAL


def averaged(model: Classifier, draws: int) -> Classifier:
    """A random model's mean logits."""
    if draws == 1:
        return model
    return lambda images: torch.stack([model(images) for _ in range(draws)]).mean(dim=0)
