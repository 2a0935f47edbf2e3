"""`build`, `load` and `score`: the public functions that make or take one module."""

import warnings
from pathlib import Path

from torch import Tensor, nn

from robustnas.core.devices import choose_device
from robustnas.core.errors import RobustnessWarning
from robustnas.core.isolation import check_batch, placement
from robustnas.core.notices import collecting
from robustnas.core.progress import log
from robustnas.core.registry import Spec
from robustnas.models.architectures import Arch, resolve_arch
from robustnas.models.model import remember
from robustnas.models.resolve import resolve
from robustnas.models.spec import ModelLike, ModelSpec
from robustnas.networks.device_check import device_warnings
from robustnas.networks.network import Network
from robustnas.proxies.base import PROXIES, PopulationProxy
from robustnas.proxies.scoring import guarded, subject_for
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import build_network


def build(
    arch: Arch,
    *,
    classes: int = 10,
    image_shape: tuple[int, int, int] = (3, 32, 32),
    cells: int | None = None,
    channels: int | None = None,
    seed: int = 0,
    stem: str | None = None,
    auxiliary: bool = False,
) -> Network:
    """A freshly initialised network.

    Args:
        arch: An architecture's text, a published name, or the result or the folder of a search.
        classes: The number of logits.
        image_shape: Channels, height and width of the images.
        cells: The depth. By default, the space's published one.
        channels: The width of the first cell. By default, the space's published one.
        seed: Seed of the weights. The global random state is left alone.
        stem: For DARTS, "cifar" or "imagenet".
        auxiliary: For DARTS, whether to add the auxiliary head.

    Example:
        model = robustnas.build("darts_v2", classes=10, image_shape=(3, 32, 32), cells=8, channels=16)
    """
    return build_network(
        resolve_arch(arch), Skeleton(classes, image_shape, cells, channels, stem, auxiliary), seed
    )


def load(
    path: ModelLike, *, device: str = "cpu", weights: str | Path | None = None, trust_code: bool = False
) -> nn.Module:
    """A trained model, in eval mode. Its `classes` has the class names.

    A run folder or a `.safetensors` file runs no code, whatever was trained. A `.pt2` file and a factory
    file are code: load only those that you trust.

    Args:
        path: A run folder, a model file, a result, `hf:REPOSITORY` or `file.py:factory`.
        device: cpu, cuda, cuda:N or mps.
        weights: For a factory, a checkpoint or a run folder.
        trust_code: Needed for a `.pt2` file.

    Example:
        model = robustnas.load("runs/demo")
        name = model.classes[model(images).argmax(1)[0]]
    """
    place = choose_device(device)
    with collecting(forward=False) as notices:
        spec = ModelSpec.trained(path, weights, device=place, trust_code=trust_code)
        spec.require_gradients()
        model = resolve(spec, place)
    for text in (*notices.notes, *notices.warnings):
        log.warning(text)
    for part in model.module.modules():  # exported modules refuse eval()
        part.training = False
    if not hasattr(model.module, "classes"):
        vars(model.module)["classes"] = model.classes
    return remember(model.module, model.card)


def score(
    model: nn.Module, images: Tensor, labels: Tensor, proxy: Spec = "default", *, seed: int = 0
) -> float:
    """One proxy's score of any model, which is left as it was found. Higher is better.

    Args:
        model: Takes float images in [0, 1], shaped N×C×H×W, and returns logits.
        images: Most proxies use up to 64. `zcp` needs 58: 50 for G, then 8 for K.
        labels: The class index of each image.
        proxy: A name with optional `:key=value` settings, a `Proxy`, or `function(model, images, labels)`.
        seed: Seeds whatever the proxy draws at random.

    Raises:
        MeasurementError: The score cannot be measured, or is not finite.

    Example:
        >>> images, labels = robustnas.load_data("fashion-mini").train.tensors()
        >>> model = robustnas.build("darts_v2", image_shape=(1, 28, 28), cells=5, channels=8)
        >>> robustnas.score(model, images, labels, proxy="zcp")
    """
    chosen = PROXIES.create(proxy)
    check_batch(images, labels)
    if isinstance(chosen, PopulationProxy):
        name = PROXIES.spec(proxy)
        message = f"{name} ranks networks against each other, so one alone scores 0. Use score_archs."
        warnings.warn(message, RobustnessWarning, stacklevel=2)
    device, dtype = placement(model, images)
    used = slice(chosen.images_needed())
    for fault in device_warnings(device):
        warnings.warn(fault, RobustnessWarning, stacklevel=2)
    subject = subject_for(
        model, images[used].detach().to(device, dtype), labels[used].to(device).long(), seed
    )
    subject.needs = chosen.needs
    return float(guarded(subject, chosen.measure))
