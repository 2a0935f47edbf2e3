"""How differently the network responds to different images."""

from typing import ClassVar

import torch

from robustnas.core.errors import MeasurementError
from robustnas.proxies.base import PROXIES, BatchProxy, Subject
from robustnas.proxies.passes import batch_pass


@PROXIES.register("jacob_cov")
class JacobianCovariance(BatchProxy):
    """How differently the network responds to different images.

    −Σ [ln(σ + 10⁻⁵) + 1/(σ + 10⁻⁵)] (Mellor et al., 2020).

    σ are the eigenvalues of the N×N correlation matrix of the images' input gradients.
    """

    needs: ClassVar[frozenset[str]] = frozenset({"jacobian"})

    def measure(self, subject: Subject) -> float:
        jacobian = subject.shared(batch_pass, self.batch).jacobian
        assert jacobian is not None
        correlation = torch.atleast_2d(torch.corrcoef(jacobian.cpu().double()))
        if not correlation.isfinite().all():
            raise MeasurementError("an image's input gradient is constant or not finite")
        values = torch.linalg.eigvalsh(correlation) + 1e-5
        return -float((values.log() + 1 / values).sum())
