"""ES-CRNA-ME's twelve evaluations and PGD training, each as a plain loop over the whole batch."""

import math

import kornia
import torch
import torch.nn.functional as F

SEMANTIC = {
    "hue": (kornia.enhance.adjust_hue, -math.pi, math.pi),
    "saturation": (kornia.enhance.adjust_saturation, 0.7, 1.3),
    "rotation": (kornia.geometry.transform.rotate, -10.0, 10.0),
    "brightness": (kornia.enhance.adjust_brightness, -0.2, 0.2),
    "contrast": (kornia.enhance.adjust_contrast, 0.7, 1.3),
}


def gradient(model, labels, point, transform=lambda x: x):
    point = point.detach().requires_grad_()
    return torch.autograd.grad(F.cross_entropy(model(transform(point)), labels), point)[0]


def lengths(x):
    return x.flatten(1).norm(dim=1).view(-1, 1, 1, 1) + 1e-10


def norm_attack(model, images, labels, eps, steps, step, *, l2=False, momentum=0.0, start=None):
    x, velocity = images if start is None else (images + start).clamp(0, 1), 0
    for _ in range(steps):
        g = gradient(model, labels, x)
        if momentum:
            g = velocity = momentum * velocity + g / g.abs().mean(dim=(1, 2, 3), keepdim=True)
        delta = x + step * (g / lengths(g) if l2 else g.sign()) - images
        x = (images + (delta * (eps / lengths(delta)).clamp(max=1) if l2 else delta.clamp(-eps, eps))).clamp(
            0, 1
        )
    return x


def semantic_attack(model, images, labels, name):
    transform, low, high = SEMANTIC[name]
    start = torch.empty(len(images)).uniform_(low, high)
    step = 1.25 * (high - low) * gradient(model, labels, start, lambda p: transform(images, p)).sign()
    return transform(images, (start + step).clamp(low, high)).clamp(0, 1)


def twelve_evaluations(model, images, labels, eps=1 / 255, l2_eps=0.1):
    composite = images
    for name in SEMANTIC:
        composite = semantic_attack(model, composite, labels, name)
    noise = torch.randn_like(images)
    attacked = [
        images,
        *(semantic_attack(model, images, labels, name) for name in SEMANTIC),
        norm_attack(model, composite, labels, eps, 1, 2.5 * eps),
        norm_attack(model, images, labels, eps, 1, eps),
        norm_attack(
            model, images, labels, eps, 7, 2.5 * eps / 7, start=torch.empty_like(images).uniform_(-eps, eps)
        ),
        norm_attack(model, images, labels, eps, 7, 2.5 * eps / 7, momentum=1),
        norm_attack(
            model,
            images,
            labels,
            l2_eps,
            7,
            2.5 * l2_eps / 7,
            l2=True,
            start=noise / lengths(noise) * l2_eps / 2,
        ),
        norm_attack(model, images, labels, l2_eps, 7, 2.5 * l2_eps / 7, l2=True, momentum=1),
    ]
    with torch.no_grad():
        return [float((model(x).argmax(dim=1) == labels).float().mean()) for x in attacked]


def pgd_training_step(model, optimiser, images, labels):
    attacked = norm_attack(
        model.eval(), images, labels, 8 / 255, 7, 0.01, start=0.001 * torch.randn_like(images)
    )
    optimiser.zero_grad()
    loss = F.cross_entropy(model.train()(attacked), labels)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
    optimiser.step()
    return loss.item()


def linear_survivors(weight, bias, images, labels, eps, *, l2=False):
    """Exactly which images a linear model keeps. The l2 optimum in the image range is found by bisection."""
    flags = []
    for image, label in zip(images.flatten(1).double(), labels, strict=True):
        slopes, offsets = (weight - weight[label]).double(), (bias - bias[label]).double()
        best = (eps * slopes.sign()).clamp(-image, 1 - image)
        if l2:
            low, high = torch.zeros(len(slopes), 1), torch.full((len(slopes), 1), 1e4)
            for _ in range(40):
                middle = (low + high) / 2
                best = (middle * slopes).clamp(-image, 1 - image)
                fits = best.norm(dim=1, keepdim=True) <= eps
                low, high = torch.where(fits, middle, low), torch.where(fits, high, middle)
        flags.append(bool((((image + best) * slopes).sum(dim=1) + offsets).max() <= 0))
    return torch.tensor(flags).numpy()
