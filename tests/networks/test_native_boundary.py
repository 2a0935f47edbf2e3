"""What stands between Python and C: the build, the layout and the extents."""

import copy
import os
import subprocess
import sys
import sysconfig

import pytest
import torch

import robustnas
from robustnas.networks.native import abi, loading
from robustnas.networks.native.binding import Binding
from robustnas.networks.native.compiler import Mode
from robustnas.networks.native.library import native_available
from robustnas.networks.native.passes import Memory, Pass, Weights
from robustnas.networks.native.program import Program
from tests.networks.samples import EXPECTS_KERNELS, needs_kernels
from tests.support import ROOT

SANITIZED_TESTS = """
import sys
import pytest
import robustnas.networks.native as native
native.__path__.insert(0, sys.argv[1])
from robustnas.networks.native import engine, loading, passes
assert loading.kernels()._name.startswith(sys.argv[1])
passes._HEADROOM = 1  # so that each block ends where the kernels were told that it does
engine._SHARED_MEMORY.largest_bytes = 0
# The sanitizers cannot see what AMX reads, so its slow imitation runs too.
chosen = "not vectors_16 and not reach and not (matrices_16 and drawn)"
sys.exit(pytest.main(["-qxs", "-p", "no:cacheprovider", "-k", chosen, *sys.argv[2:]]))
"""


@pytest.mark.skipif(not EXPECTS_KERNELS, reason="needs a C compiler, and AVX2 on x86-64")
def test_the_kernels_are_built():
    assert native_available()


@needs_kernels
def test_kernels_of_another_layout_are_not_used(monkeypatch):
    assert abi.disagreements(loading.kernels()) == []
    swapped = [
        ({"src": "dst", "dst": "src"}.get(name, name), kind) for name, kind in abi.Instruction._fields_
    ]
    monkeypatch.setattr(
        abi, "Instruction", type("Instruction", abi.Instruction.__bases__, {"_fields_": swapped})
    )
    assert abi.disagreements(loading.kernels()) == ["Instruction.dst", "Instruction.src"]
    with pytest.warns(RuntimeWarning, match="built from other sources"):
        assert loading._loaded.__wrapped__() is None


@needs_kernels
def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("ROBUSTNAS_NATIVE", "off")
    with pytest.raises(robustnas.UsageError, match="must be 0, 1 or one of vectors_8"):
        native_available()


def small_training():
    model = robustnas.build("Residual(depths=[1, 1], widths=[4, 20], se=1)", image_shape=(3, 8, 8)).train()
    return model, Program(
        model.graph, Mode(loading.arithmetic(), training=True, drop_path=True, winograd=True)
    )


def run(model, program):
    factors = torch.ones(2, program.factors)
    batch = Pass(program, Weights(Binding(program, model), Memory()), torch.zeros(2, 3, 8, 8), factors)
    batch.weight_gradients(batch.forward())


@needs_kernels
@pytest.mark.parametrize("field, change", [("size", -1), ("offset", 10**6), ("offset", -(10**6))])
def test_every_operand_is_checked(field, change):
    model, program = small_training()
    run(model, program)
    operands = [name for name, kind in abi.Instruction._fields_ if kind is abi.Operand]
    for row in (*program.forward, *program.backward):
        for operand in (row[name] for name in operands if row[name]["space"] != abi.Space.ABSENT):
            operand[field] += change
            with pytest.raises(RuntimeError, match=f"refused {abi.Op(row['op']).name} "):
                run(model, program)
            operand[field] -= change


@needs_kernels
@pytest.mark.parametrize("size", ["local_size", "kept_size", "scratch_size", "weight_size", "gradient_size"])
def test_memory_that_is_one_vector_short_is_refused(size):
    model, program = small_training()
    short = copy.copy(program)
    setattr(short, size, getattr(program, size) - 1)
    with pytest.raises(RuntimeError, match="does not fit"):
        run(model, short)


@needs_kernels
def test_tensors_of_another_size_or_type_are_refused():
    model, program = small_training()
    norm = next(module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d))
    norm.running_var = torch.ones(norm.num_features - 1)
    with pytest.raises(RuntimeError, match="refused to pack"):
        run(model, program)
    norm.running_var = torch.ones(norm.num_features, dtype=torch.float16)
    with pytest.raises(TypeError, match="float16"):
        run(model, program)


@pytest.mark.skipif(not EXPECTS_KERNELS or sys.platform != "linux", reason="needs GCC on Linux")
@pytest.mark.slow
def test_under_the_address_and_undefined_behaviour_sanitizers(tmp_path):
    sources = sorted((ROOT / "src/robustnas/networks/native/c").glob("*.c"))
    library = tmp_path / f"_kernels{sysconfig.get_config_var('EXT_SUFFIX')}"
    flags = ["-O0", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wno-psabi"]
    subprocess.run(["gcc", *flags, "-shared", "-fPIC", "-pthread", *sources, "-o", library], check=True)
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    tests = [f"tests/networks/test_native_{name}.py" for name in ("targets", "bfloat16", "muon")]
    done = subprocess.run(
        [sys.executable, "-c", SANITIZED_TESTS, tmp_path, *tests],
        cwd=ROOT,
        env=os.environ
        | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]
