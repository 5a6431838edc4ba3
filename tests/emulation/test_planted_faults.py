"""Each fault in the examples of a kernel is caught, and the examples pass on the same inputs."""

import functools
import runpy
import subprocess
import sys

import numpy as np
import planted
import probes
import pytest
import torch
from torch.utils.cpp_extension import load_inline

import diffharness
from diffharness.cuda import KernelFault


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


@pytest.fixture(params=["extension", "triton"])
def kernel_with(request, tmp_path):
    def kernel(fault):
        if request.param == "extension":
            return functools.partial(probes.extension().planted, fault)
        (path := tmp_path / f"with_{fault}.py").write_text(planted.triton_source(fault))
        return runpy.run_path(path)["rms_norm"]

    return kernel


def inputs_for(fault):
    """The sum of these squares is too large for float16."""
    rng = np.random.default_rng(0)
    dtype = np.float16 if fault == "half_accumulator" else np.float32
    return [rng.normal(0, 100, size).astype(dtype) for size in ((3, 50), 50)]


def compared(kernel, fault, device="cuda-host"):
    def function(x, weight):
        return kernel(x.T.contiguous().T if fault == "not_contiguous" else x, weight)

    options = {"framework": "torch", "reference_framework": "torch", "device": device}
    options |= {"wrt": [], "shrink": 0, "unsupported": "strides"}
    return diffharness.compare(function, reference, inputs_for(fault), **options)


@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_fault_is_caught_and_its_twin_passes(kernel_with, fault):
    kernel, symptom = kernel_with(fault), planted.FAULTS[fault][0]
    result, twin = compared(kernel, fault), compared(kernel_with(""), fault)
    assert twin.ok, twin
    assert not result.ok
    assert symptom in {finding.symptom for finding in result.findings}, str(result)


@functools.cache
def built_by_torch():
    declaration = planted.SIGNATURE + ";"
    return load_inline("planted", declaration, planted.cuda_source(), functions=["planted"])


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["", "not_contiguous", "half_accumulator"])
def test_a_gpu_gives_the_same_verdicts(kernel_with, fault):
    """Whether it shows the other faults depends on its timing, and on what its memory held."""
    kernel = kernel_with(fault)
    emulated = compared(kernel, fault)
    if isinstance(kernel, functools.partial):
        kernel = functools.partial(built_by_torch().planted, fault)
    real = compared(kernel, fault, "cuda")
    assert real.counts == emulated.counts == {"mismatch" if fault else "pass": 1}, real
    assert [f.symptom for f in real.findings] == [f.symptom for f in emulated.findings]


def test_a_fault_that_the_function_catches_is_still_a_finding(kernel_with):
    kernel = kernel_with("race")

    def with_fallback(x, weight):
        try:
            return kernel(x, weight)
        except KernelFault:
            return reference(x, weight)

    assert not compared(with_fallback, "race").ok


def test_a_function_that_launches_no_kernel_shows_nothing_but_can_fail():
    assert compared(reference, "").counts == {"inconclusive": 1}
    assert compared(lambda x, weight: 2 * reference(x, weight), "").counts == {"mismatch": 1}


AT_IMPORT = """
import torch, triton, triton.language as tl

ZERO = torch.zeros((), device="cuda")

@triton.jit
def keep(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n), mask=i < n)

def triu(x, k):
    x = x.contiguous()
    keep[(1,)](x, y := torch.empty_like(x), x.numel(), BLOCK=256)
    return y + ZERO
"""


def test_the_command_and_the_script_import_a_file_within_the_emulation(shell):
    (shell.folder / "kernel.py").write_text(AT_IMPORT)
    options = (
        "--op triu --framework torch --device cuda-host --dtype float32 --no-backward --shrink 0"
    )
    case = shell.folder / "case.json"
    case.write_text('{"x": [[1, 2], [3, 4]], "k": 0}')
    printed = shell(
        "check", "kernel.py:triu", *options.split(), "--add-case", case, "--case", "*own*", status=1
    )
    assert "y[1, 0] is 3, expected 0" in printed
    (script,) = shell.out.glob("failures/*/repro.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "AssertionError: y[1, 0] is 3" in done.stderr
