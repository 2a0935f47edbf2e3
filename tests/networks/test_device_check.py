"""A simulated device: the CPU in float32, with one operation altered. The reference runs in float64."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from robustnas.networks import device_check
from robustnas.networks.builder import GraphBuilder
from robustnas.networks.network import fast_layout
from robustnas.networks.operations.base import Operation

aten = torch.ops.aten


class Simulated(TorchDispatchMode):
    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if args and isinstance(args[0], torch.Tensor) and args[0].dtype == torch.float32:
            return self.alter(func.overloadpacket, lambda *given: func(*given, **(kwargs or {})), args)
        return func(*args, **(kwargs or {}))


def tf32(name, call, args):
    """Products see ten bits of mantissa, cut off, which is worse than rounding."""

    def cut(x):
        return (x.view(torch.int32) & ~0x1FFF).view(torch.float32) if isinstance(x, torch.Tensor) else x

    return (
        call(*map(cut, args))
        if name in (aten.convolution, aten.convolution_backward, aten.mm)
        else call(*args)
    )


def cuda_pooling_fault(name, call, args):
    channels_last = name is aten.avg_pool2d_backward and args[1].stride(1) == 1
    return call(*args).roll((1, 1), (2, 3)) if channels_last and any(args[4]) else call(*args)


def faults(alter):
    with Simulated(alter):
        return {
            name: f for name in device_check.CASES if (f := device_check.fault_of(name, torch.device("cpu")))
        }


def test_tf32_is_allowed():
    assert faults(tf32) == {}


def test_our_pools_avoid_the_cuda_fault_which_the_check_would_find(monkeypatch):
    class StockPool(Operation):
        def module(self, shape):
            return torch.nn.AvgPool2d(3, 1, 1)

    monkeypatch.setitem(device_check.CASES, "stock pool", lambda graph: graph.apply(StockPool(), 0))
    found = faults(cuda_pooling_fault)
    assert list(found) == ["stock pool"]
    assert found["stock pool"].startswith("input gradients off by")


@pytest.mark.parametrize(
    ("broken", "case"), [(aten.native_batch_norm, "batch normalisation"), (aten.gelu_backward, "GELU")]
)
def test_an_operation_that_fails_is_named(broken, case):
    def alter(name, call, args):
        if name is broken:
            raise NotImplementedError("not on this device")
        return call(*args)

    assert faults(alter) == {case: "not on this device"}


def test_the_warning_names_the_device_and_is_worked_out_once(monkeypatch):
    calls, device = [], torch.device("cuda", 7)

    def fault_of(name, device):
        calls.append(name)
        return "logits off by 9%" if name == "SiLU" else None

    monkeypatch.setattr(device_check, "fault_of", fault_of)
    try:
        assert device_check.device_warnings(torch.device("cpu")) == ()
        for _ in range(2):
            assert (
                "cuda:7 disagrees with the CPU on SiLU (logits off" in device_check.device_warnings(device)[0]
            )
        assert calls == list(device_check.CASES)
    finally:
        device_check.device_warnings.cache_clear()


def test_every_operation_but_noise_has_a_case():
    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    ours = {
        kind for kind in family(Operation) if kind.__module__.startswith("robustnas.networks.operations.")
    }
    checked = set()
    for case in device_check.CASES.values():
        case(graph := GraphBuilder((8, 9, 10)))
        checked |= {base for layer in graph.layers for base in type(layer.operation).__mro__}
    assert {kind.__name__ for kind in ours - checked} == {"Noise", "Linear"}  # every case ends in a Linear


def test_mps_keeps_the_plain_layout():
    assert fast_layout(torch.device("mps")) == torch.contiguous_format
    assert fast_layout(torch.device("cuda")) == torch.channels_last
