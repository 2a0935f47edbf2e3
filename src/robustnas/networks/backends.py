"""The fastest way to run the two passes of a training step: the attack's, and the weights'."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robustnas.core.isolation import evaluating
from robustnas.networks.frozen import Classifier, follows_graph, frozen
from robustnas.networks.native.engine import NativeNetwork
from robustnas.networks.native.library import fits_graph
from robustnas.networks.native.loading import arithmetic
from robustnas.networks.native.training import NativeTraining, trains_natively
from robustnas.networks.network import LayerTree, Network


@dataclass(frozen=True)
class TrainingPasses:
    """What a training step calls. Both passes read the network's weights as they are at that moment."""

    model: nn.Module
    """The network in train mode, under autograd. DistributedDataParallel can wrap it."""
    frozen: Callable[[], contextlib.AbstractContextManager[Classifier]]
    """Yields the eval-mode classifier, which has gradients for its input only."""
    path: str
    """What computes them, such as "kernels, AVX-512, bfloat16"."""
    needs_loss_scaling: bool = False
    """Whether `model` computes in float16, whose gradients underflow without a GradScaler."""


def training_passes(network: nn.Module, example: Tensor, low_precision: bool) -> TrainingPasses:
    """Choose how to train `network`, by a rule that depends on no timing.

    Args:
        network: Any classifier, already on its device. Its filters may be moved to channels-last.
        example: A batch like those of the training, on the same device.
        low_precision: Whether products may use 16-bit floats, where the device has them. Weights,
            their gradients and the logits stay in float32.

    Example:
        passes = training_passes(network, images, low_precision=True)
        with passes.frozen() as classifier:
            attacked = fgsm(classifier, images, labels)
        cross_entropy(passes.model(attacked), labels).backward()
    """
    if isinstance(network, LayerTree):
        network.use_channels_last()
        unchanged = not isinstance(network, Network) or follows_graph(network)
        if unchanged and trains_natively(network, example):
            return _kernel_passes(network, example, low_precision)
    return _pytorch_passes(network, example, _low_type(example.device) if low_precision else None)


def _kernel_passes(network: LayerTree, example: Tensor, low_precision: bool) -> TrainingPasses:
    model, path = NativeTraining(network, low_precision), f"kernels, {arithmetic(low_precision)}"
    if not isinstance(network, Network):  # a supernet's BN has no statistics to freeze
        return TrainingPasses(model, lambda: frozen(network, example), path)
    classifier = NativeNetwork(network, low_precision=low_precision, winograd=True, memory=model.memory)

    def in_eval_mode(images: Tensor) -> Tensor:
        if fits_graph(images, network.graph):
            return classifier(images)
        with evaluating(network):
            return classifier(images)

    @contextlib.contextmanager
    def frozen_on_kernels() -> Iterator[Classifier]:
        classifier.reread_weights()
        with torch.enable_grad():
            yield in_eval_mode

    return TrainingPasses(model, frozen_on_kernels, path)


def _low_type(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None


def _pytorch_passes(network: nn.Module, example: Tensor, low_type: torch.dtype | None) -> TrainingPasses:
    if not isinstance(network, LayerTree):
        _prefer_channels_last(network, example)
        if low_type is not None and not _runs(_Autocast(network, low_type), example):
            low_type = None
    path = f"PyTorch, {example.device.type}, {str(low_type or example.dtype).removeprefix('torch.')}"
    if low_type is None:
        return TrainingPasses(network, lambda: frozen(network, example), path)
    model = _Autocast(network, low_type)
    if low_type == torch.float16:  # nothing scales an attack's gradients, so it stays in float32
        return TrainingPasses(model, lambda: frozen(network, example), path, needs_loss_scaling=True)

    @contextlib.contextmanager
    def frozen_in_low_precision() -> Iterator[Classifier]:
        with evaluating(model):
            yield model

    return TrainingPasses(model, frozen_in_low_precision, path)


class _Autocast(nn.Module):
    """Runs `network` in mixed precision, and returns float32."""

    def __init__(self, network: nn.Module, low_type: torch.dtype) -> None:
        super().__init__()
        self.network = network
        self._low_type = low_type

    def forward(self, images: Tensor, **options: bool) -> Any:
        with torch.autocast(images.device.type, self._low_type):
            output = self.network(images, **options)
        if isinstance(output, tuple):
            return tuple(part.float() if isinstance(part, Tensor) else part for part in output)
        return output.float() if isinstance(output, Tensor) else output


def _prefer_channels_last(network: nn.Module, example: Tensor) -> None:
    """The faster layout for convolutions, unless the network calls `view` on a feature map."""
    # Elsewhere, that layout gives wrong gradients of padded average pools (CUDA) or of BN (MPS).
    if not (example.is_cpu or (example.is_cuda and torch.__version__ >= "2.14")):
        return
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not _runs(network, example):
        network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _runs(model: nn.Module, example: Tensor) -> bool:
    try:
        with evaluating(model), torch.no_grad():
            model(example[:2])
    except RuntimeError:
        return False
    return True
