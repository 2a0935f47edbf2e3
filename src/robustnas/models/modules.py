"""Working with other people's modules: their normalisation, their errors, copies and exports."""

import contextlib
import copy
import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from robustnas.core.errors import UsageError, first_line
from robustnas.core.failures import is_machine_error
from robustnas.networks.graph import Shape
from robustnas.networks.logits import Normalisation

Channels = str | Sequence[float] | None


def normalisation_from(mean: Channels, std: Channels) -> Normalisation | None:
    """--mean and --std as numbers."""
    if mean is None and std is None:
        return None
    means, stds = _channel_values("mean", mean, 0), _channel_values("std", std, 1)
    if min(stds) <= 0:
        raise UsageError("Every value of --std must be above zero.")
    return means, stds


def unknown_normalisation(cause: str) -> UsageError:
    return UsageError(
        f"{cause}, so the normalisation that the model expects is not known. Give --mean and --std, as in "
        "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225, or --mean 0 --std 1 if it has none."
    )


def _channel_values(name: str, given: Channels, default: float) -> list[float]:
    try:
        parts = re.split(r"[,\s]+", given.strip("()[] ")) if isinstance(given, str) else given
        values = [float(part) for part in ([default] if parts is None else parts)]
    except (TypeError, ValueError):
        values = []
    if not values or not all(abs(value) <= 10 for value in values):
        raise UsageError(
            f"Write --{name} as one number per channel on the [0, 1] scale, such as 0.49,0.48,0.45."
        )
    return values


@contextlib.contextmanager
def as_usage_error(subject: str, remedy: str = "") -> Iterator[None]:
    """Turn whatever the user's code raises in the block into a UsageError that starts with `subject`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_machine_error(error):
            raise
        kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
        if isinstance(error, ImportError):  # its message names the package, and often runs over lines
            raise UsageError(f"{subject}. {' '.join(str(error).split())[:500]}") from error
        raise UsageError(f"{subject} ({kind}{first_line(error).rstrip('.')}). {remedy}".strip()) from error


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, also of a module that keeps results of a forward pass, as weight norm does."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    subject = f"The {type(model).__name__} module cannot be copied"
    # Without no_grad, autograd would tie TorchScript's copies to their originals.
    with as_usage_error(subject, "Give a file.py:factory for it."), torch.no_grad():
        copied = copy.deepcopy(model, computed)
    for original, parameter in zip(model.parameters(), copied.parameters(), strict=True):
        parameter.requires_grad = original.requires_grad
    return copied


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's exporters report their own deprecations and optional packages at length."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def exported_program(model: nn.Module, shape: Shape) -> torch.export.ExportedProgram:
    """`model`, in the mode that it is in, for any number of images."""
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    batch = ({0: torch.export.Dim.DYNAMIC},)
    with quietly():
        try:
            return torch.export.export(model, (images,), dynamic_shapes=batch, strict=False)
        except Exception as error:
            # Only the slower tracer, which reads bytecode, keeps the batch size free through len(images).
            with contextlib.suppress(Exception):
                return torch.export.export(model, (images,), dynamic_shapes=batch, strict=True)
            raise error from None
