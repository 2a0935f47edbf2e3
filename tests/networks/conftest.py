import pytest

from robustnas.networks.native.abi import Target
from robustnas.networks.native.library import native_available
from robustnas.networks.native.loading import kernels


@pytest.fixture(params=[target.name.lower() for target in Target])
def target(request, monkeypatch):
    """Each instruction set in turn. Generic vectors stand in for AVX-512 on any processor."""
    if not (native_available() and kernels().robustnas_lanes(Target[request.param.upper()], False)):
        pytest.skip(f"this processor cannot run {request.param}")
    monkeypatch.setenv("ROBUSTNAS_NATIVE", request.param)
