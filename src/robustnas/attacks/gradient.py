"""What our gradient attacks share: EOT, and the size of logits that they can work with."""

from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from robustnas.attacks.base import Attack
from robustnas.attacks.scaling import USUAL, LogitRange
from robustnas.core.settings import Count


class GradientAttack(Attack):
    eot: Count = 1
    """For a random model: how many draws each gradient is averaged over (Athalye et al., 2018)."""

    def logit_range(self) -> LogitRange | None:
        """Logits outside it are rescaled. None for a loss that their size does not affect."""
        return USUAL

    @model_serializer(mode="wrap")
    def _without_unused_eot(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Folders are named after these settings, so one that is not used must not appear in them."""
        settings: dict[str, Any] = serialise(self)
        if self.eot == 1:
            settings.pop("eot", None)
        return settings
