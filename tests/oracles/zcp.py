"""ZCP as its definition reads: one image at a time, with every weight gradient."""

import math

import torch
import torch.nn.functional as F


def literal_terms(model, images, labels, m=11, n=25, h=50.0, batch=8):
    """G and K."""
    model.eval()
    probed = [parameter for parameter in model.parameters() if parameter.numel() >= 50][:m]
    total = torch.zeros(len(probed), 50, dtype=torch.float64)
    for place in range(2 * n):
        model.zero_grad()
        F.cross_entropy(model(images[place : place + 1]), labels[place : place + 1]).backward()
        for row, parameter in zip(total, probed, strict=True):
            if parameter.grad is not None:
                row += parameter.grad.flatten()[:50]

    def input_gradient(x):
        x = x.clone().requires_grad_()
        F.cross_entropy(model(x), labels[2 * n : 2 * n + batch]).backward()
        return x.grad

    x = images[2 * n : 2 * n + batch]
    before = input_gradient(x)
    z = torch.stack([(signs + 1e-7) / (signs.norm() + 1e-7) for signs in before.sign()])
    change = input_gradient(x + h * z) - before
    model.zero_grad()
    return float(total.square().sum()) / 100, float(change.double().flatten(1).norm(dim=1).mean())


def literal_zcp(model, images, labels, t=5e6, **settings):
    gram, curvature = literal_terms(model, images, labels, **settings)
    return -(t * gram + math.log(curvature))
