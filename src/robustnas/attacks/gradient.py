"""What our gradient attacks share: EOT, and the size of logits that they can work with."""

from robustnas.attacks.base import Attack
from robustnas.attacks.scaling import USUAL, LogitRange
from robustnas.core.settings import Count


class GradientAttack(Attack):
    eot: Count = 1
    """For a random model: how many draws each gradient is averaged over (Athalye et al., 2018)."""

    def logit_range(self) -> LogitRange | None:
        """Logits outside it are rescaled. None for a loss that their size does not affect."""
        return USUAL
