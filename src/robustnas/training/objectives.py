"""What a training step minimises, and the attacks that make its images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustnas.attacks.base import ATTACKS, Attack, Clean, Target, input_gradient
from robustnas.attacks.norms import Iterative, PgdLinf
from robustnas.attacks.suites import applicable, at_radius
from robustnas.core.errors import UsageError
from robustnas.core.settings import parse_spec
from robustnas.networks.frozen import Classifier
from robustnas.training.recipes import Recipe

_PAPER_STEP = 0.01 / (8 / 255)
_GCE_RAMP = 0.8
ONE_STEP = ("fast", "fgsm", "n-fgsm")


class Objective:
    def __init__(self, recipe: Recipe, image_shape: tuple[int, ...]) -> None:
        self._recipe = recipe
        self._attacks = applicable(_training_attacks(recipe), image_shape)
        if recipe.objective == "multi" and not self._attacks:
            raise UsageError(
                "None of the recipe's threats applies to these images. Add one that needs no colour."
            )
        self.threats = self._attacks if recipe.objective == "multi" else {}

    def strengthen(self, steps: int) -> None:
        """From now on, train against PGD of that many steps."""
        self._attacks = {"pgd": PgdLinf(eps=self._recipe.eps, steps=steps)}

    def attacked(self, model: Classifier, images: Tensor, labels: Tensor, done: float = 1.0) -> Tensor:
        """The images to train on, once the share `done` of the training has passed.

        `model` is in eval mode, so that BN sees each batch only once.
        """
        recipe, attacks = self._recipe, list(self._attacks.values())
        ramp = min(1.0, done / recipe.eps_ramp) if recipe.eps_ramp else 1.0
        if not attacks:
            return _one_step(model, images, labels, recipe, ramp)
        if recipe.combine == "random" and len(attacks) > 1:
            attacks = [attacks[int(torch.randint(len(attacks), ()))]]
        # Cross-entropy against the clean prediction has the gradient of TRADES's KL term.
        aim = model(images).softmax(dim=1) if recipe.objective == "trades" else labels
        candidates = [attack.run(Target(model, images, aim, keep="last")).images for attack in attacks]
        worst = candidates[0]
        if len(candidates) > 1:
            losses = torch.stack([F.cross_entropy(model(x), labels, reduction="none") for x in candidates])
            rows = torch.arange(len(images), device=images.device)
            worst = torch.stack(candidates)[losses.argmax(dim=0), rows]
        return worst if ramp == 1 else images.lerp(worst, ramp)

    def loss(
        self,
        model: nn.Module,
        images: Tensor,
        attacked: Tensor,
        labels: Tensor,
        auxiliary: bool,
        done: float = 1.0,
    ) -> Tensor:
        recipe = self._recipe
        trades = recipe.objective == "trades"
        inputs = images if trades else attacked
        logits, side = model(inputs, with_auxiliary=True) if auxiliary else (model(inputs), None)
        if recipe.gce:
            loss = generalised_cross_entropy(
                logits, labels, recipe.gce * min(1.0, done / _GCE_RAMP), recipe.smoothing
            )
        else:
            loss = F.cross_entropy(logits, labels, label_smoothing=recipe.smoothing)
        if side is not None:
            loss = loss + recipe.auxiliary * F.cross_entropy(side, labels, label_smoothing=recipe.smoothing)
        if trades:  # Zhang et al. (2019), Eq. 5
            moved, clean = model(attacked).log_softmax(dim=1), logits.log_softmax(dim=1)
            loss = loss + recipe.beta * F.kl_div(moved, clean, reduction="batchmean", log_target=True)
        return loss


def generalised_cross_entropy(logits: Tensor, labels: Tensor, q: float, smoothing: float = 0.0) -> Tensor:
    """The loss L_q of Zhang and Sabuncu (2018), for N×K logits, and N labels or N×K shares of them.

    The gradient of (1 − p^q) / q is the cross-entropy's, weighted by p^q, so hopeless images count less.
    Departures: p is divided by the root of the batch's mean p for that class, or rare classes would be given
    up; the weights sum to 1; and the value is the plain cross-entropy, so that loss curves stay comparable.
    """
    losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
    with torch.no_grad():
        log_p = logits.log_softmax(dim=1)
        relative = log_p - log_p.logsumexp(dim=0) / 2
        own = relative.gather(1, labels[:, None]) if labels.ndim == 1 else relative * labels
        weights = (q * own.sum(dim=1)).softmax(dim=0)
    return weights @ (losses - losses.detach()) + losses.detach().mean()


def _one_step(model: Classifier, images: Tensor, labels: Tensor, recipe: Recipe, ramp: float) -> Tensor:
    """One signed step from noise, for N×C×H×W images.

    `n-fgsm` is de Jorge et al. (2022), Algorithm 1: noise of ±2ε, a step of ε, and no projection.
    `fgsm` is Wong et al. (2020), Algorithm 3, as `fast` is, but with noise of 256 levels, which is quicker.
    """
    eps = recipe.eps * ramp
    unbounded = recipe.objective == "n-fgsm"
    if unbounded:
        noise, step = torch.empty_like(images).uniform_(-2 * eps, 2 * eps), eps
    else:
        noise, step = _coarse_noise(images).mul_(eps / 128), 1.25 * eps
    if recipe.step is not None:
        step = recipe.step * ramp
    probe = (images + noise).clamp_(0, 1).requires_grad_()
    sign = input_gradient(F.cross_entropy(model(probe), labels, reduction="sum"), probe).sign_()
    if unbounded:
        return probe.detach().add_(sign, alpha=step).clamp_(0, 1)
    return noise.add_(sign, alpha=step).clamp_(-eps, eps).add_(images).clamp_(0, 1)


def _coarse_noise(images: Tensor) -> Tensor:
    """Whole numbers from -128 to 127. Drawing eight at once is several times as fast as `uniform_`."""
    words = torch.empty(math.ceil(images.numel() / 8), dtype=torch.int64, device=images.device)
    return (
        words.random_(-(2**63), None).view(torch.int8)[: images.numel()].view(images.shape).to(images.dtype)
    )


def _training_attacks(recipe: Recipe) -> dict[str, Attack]:
    """Empty for the objectives that `_one_step` serves."""
    match recipe.objective:
        case "fgsm" | "n-fgsm":
            return {}
        case "standard":
            return {"clean": Clean()}
        case "fast":  # Wong et al. (2020)
            return {"fast": PgdLinf(eps=recipe.eps, steps=1, step=recipe.step or 1.25 * recipe.eps)}
        case "multi":
            return {text: threat_attack(text, recipe, steps=recipe.steps) for text in recipe.threats}
        case "pgd" | "trades":
            step = recipe.step or recipe.eps * max(_PAPER_STEP, 1.25 / recipe.steps)
            return {"pgd": PgdLinf(eps=recipe.eps, steps=recipe.steps, step=step, start="jitter")}


def threat_attack(text: str, recipe: Recipe, **iterative: int) -> Attack:
    """With the recipe's radius if it is an l∞ attack, and any `iterative` settings, unless it has its own."""
    name, settings = parse_spec(text)
    if "eps" not in settings and ATTACKS.create(text).is_linf():
        text = at_radius(text, recipe.eps)
    return ATTACKS.create(text, **(iterative if issubclass(ATTACKS.lookup(name), Iterative) else {}))
