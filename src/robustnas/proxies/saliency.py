"""Pruning-at-initialisation scores, summed over the network as in Abdelfattah et al. (2021).

L is the mean cross-entropy of one batch in train mode. Sums cover convolution and linear weights W.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F

from robustnas.proxies.base import PROXIES, BatchProxy, Proxy, Subject
from robustnas.proxies.inspection import gradients_of, linearised_copy, weights_of
from robustnas.proxies.passes import batch_pass


@PROXIES.register("grad_norm")
class GradNorm(BatchProxy):
    """The size of the weights' gradients.

    Σ over layers of ‖∂L/∂W‖₂.
    """

    needs: ClassVar[frozenset[str]] = frozenset({"gradients"})

    def measure(self, subject: Subject) -> float:
        return float(sum(gradient.norm() for gradient in subject.shared(batch_pass, self.batch).gradients))


@PROXIES.register("snip")
class Snip(BatchProxy):
    """How much the loss would suffer if weights were removed.

    Σ |W ⊙ ∂L/∂W| (Lee et al., 2019).
    """

    needs: ClassVar[frozenset[str]] = frozenset({"gradients"})

    def measure(self, subject: Subject) -> float:
        found = subject.shared(batch_pass, self.batch)
        return float(sum((w * g).abs().sum() for w, g in zip(found.weights, found.gradients, strict=True)))


@PROXIES.register("fisher")
class Fisher(BatchProxy):
    """How much the loss would suffer if channels were removed.

    Σ over channels of ½·meanᵢ (Σ a·∂L/∂a)² (Turner et al., 2020), times the fan-in as in the reference.
    """

    needs: ClassVar[frozenset[str]] = frozenset({"saliency"})

    def measure(self, subject: Subject) -> float:
        found = subject.shared(batch_pass, self.batch)
        pairs = zip(found.weights, found.saliency, strict=True)
        return float(sum(weight[0].numel() * each.square().mean(dim=0).sum() / 2 for weight, each in pairs))


@PROXIES.register("grasp")
class Grasp(BatchProxy):
    """How much the weights contribute to the flow of gradients.

    −Σ W ⊙ Hg, with g the gradient and H the Hessian of L (Wang et al., 2020).
    """

    def measure(self, subject: Subject) -> float:
        model, (images, labels) = subject.copy(), subject.batch(self.batch)
        weights = weights_of(model)
        gradients = gradients_of(F.cross_entropy(model(images), labels), weights, create_graph=True)
        products = gradients_of(torch.stack([(g * g.detach()).sum() for g in gradients]).sum(), weights)
        return -float(sum((w.detach() * hg).sum() for w, hg in zip(weights, products, strict=True)))


@PROXIES.register("synflow")
class Synflow(Proxy):
    """The strength of all paths through the network, with no data.

    Σ |W ⊙ ∂S/∂W|, where S sums the logits of an all-ones image (Tanaka et al., 2020). No logarithm.
    """

    def images_needed(self) -> int:
        return 1

    def measure(self, subject: Subject) -> float:
        model = linearised_copy(subject)
        weights = weights_of(model)
        gradients = gradients_of(model(weights[0].new_ones(1, *subject.images.shape[1:])).sum(), weights)
        return float(sum((w.detach() * g).abs().sum() for w, g in zip(weights, gradients, strict=True)))
