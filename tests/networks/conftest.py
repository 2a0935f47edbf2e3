import pytest

from robustnas.networks.native.abi import Target
from robustnas.networks.native.library import native_available
from robustnas.networks.native.loading import kernels

ONLY_FOR_BFLOAT16 = (Target.MATRICES_16, Target.AMX)


def choose(name, low_precision, monkeypatch):
    if not (native_available() and kernels().robustnas_lanes(Target[name.upper()], low_precision)):
        pytest.skip(f"this processor cannot run {name}{' in bfloat16' * low_precision}")
    monkeypatch.setenv("ROBUSTNAS_NATIVE", name)


@pytest.fixture(params=[target.name.lower() for target in Target if target not in ONLY_FOR_BFLOAT16])
def target(request, monkeypatch):
    """Each instruction set in turn. Generic vectors stand in for AVX-512 on any processor."""
    choose(request.param, False, monkeypatch)


@pytest.fixture(params=[target.name.lower() for target in Target if target != Target.VECTORS_8])
def bfloat16_target(request, monkeypatch):
    """Each that has bfloat16 products. `matrices_16` stands in for AMX."""
    choose(request.param, True, monkeypatch)
