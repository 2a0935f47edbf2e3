"""Loads the C kernels, and chooses their instruction set."""

import ctypes
import functools
import importlib.util
import os
import platform
import warnings
from typing import NamedTuple

import torch

from robustnas.core.errors import UsageError
from robustnas.networks.native import abi
from robustnas.networks.native.abi import Target

_FASTEST_FIRST = (Target.AVX512, Target.VECTORS_8)


class Arithmetic(NamedTuple):
    """How the kernels compute."""

    target: Target
    lanes: int
    low_precision: bool

    def __str__(self) -> str:
        name = f"vectors of {self.lanes}"
        if self.target == Target.AMX and self.low_precision:
            name = "AMX"
        elif self.target in (Target.AVX512, Target.AMX):
            name = "AVX-512"
        elif self.target == Target.VECTORS_8 and platform.machine().lower() in ("x86_64", "amd64"):
            name = "AVX2"
        return f"{name}, {'bfloat16' if self.low_precision else 'float32'}"

    def planes(self, channels: int) -> int:
        return -(-channels // self.lanes)

    def words(self, values: int) -> int:
        return -(-values // 2) if self.low_precision else values


@functools.cache
def _loaded() -> ctypes.CDLL | None:
    spec = importlib.util.find_spec("robustnas.networks.native._kernels")
    if spec is None or spec.origin is None:
        return None
    library = ctypes.CDLL(spec.origin)
    if differences := abi.disagreements(library):
        warnings.warn(
            f"The C kernels were built from other sources ({differences[0]} differs), so PyTorch is used. "
            "Install robustnas again to rebuild them.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    abi.declare_functions(library)
    return library


def has_kernels() -> bool:
    return _loaded() is not None


def kernels() -> ctypes.CDLL:
    library = _loaded()
    assert library is not None
    return library


@functools.cache
def thread_launcher() -> int | None:
    """The address of the function with which PyTorch's OpenMP runs work on its threads."""
    launcher = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if launcher is None else ctypes.cast(launcher, ctypes.c_void_p).value


def arithmetic(low_precision: bool = False) -> Arithmetic | None:
    """The best that this processor has, unless ROBUSTNAS_NATIVE names a target or is 0.

    `low_precision` is granted only where there are bfloat16 products.
    """
    choice = os.environ.get("ROBUSTNAS_NATIVE", "").upper()
    if choice == "0" or _loaded() is None:
        return None
    named = choice in Target.__members__
    if not named and choice not in ("", "1"):
        names = ", ".join(target.name.lower() for target in Target)
        raise UsageError(f"ROBUSTNAS_NATIVE must be 0, 1 or one of {names}.")
    usual = (Target.AMX, *_FASTEST_FIRST) if low_precision else _FASTEST_FIRST
    for target in [Target[choice]] if named else usual:
        if lanes := kernels().robustnas_lanes(target, False):
            return Arithmetic(target, lanes, low_precision and kernels().robustnas_lanes(target, True) > 0)
    if named:
        raise UsageError(f"This processor cannot run ROBUSTNAS_NATIVE={choice.lower()}. Leave it unset.")
    return None
