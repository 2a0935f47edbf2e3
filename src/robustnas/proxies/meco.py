"""MeCo (Jiang et al., 2023)."""

import torch
from torch import Tensor, nn

from robustnas.proxies.base import PROXIES, Proxy, Subject
from robustnas.proxies.inspection import copy_for_one_image


@PROXIES.register("meco")
class Meco(Proxy):
    """How independent the channels of each feature map are.

    Σ of the smallest eigenvalue of the C×C channel correlation of each feature map, for one image.

    The maps are the outputs of modules without children, so that nesting does not count one twice.
    """

    def images_needed(self) -> int:
        return 1

    @torch.no_grad()
    def measure(self, subject: Subject) -> float:
        model, smallest = copy_for_one_image(subject), []

        def record(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and output[0, 0].numel() > 1:
                correlation = torch.atleast_2d(torch.corrcoef(output[0].flatten(1).cpu().double()))
                smallest.append(float(torch.linalg.eigvalsh(correlation.nan_to_num(0, 0, 0))[0]))

        for module in model.modules():
            if next(module.children(), None) is None:
                module.register_forward_hook(record)
        model(subject.images[:1])
        return sum(smallest)
