"""Each fault in the examples of a kernel is caught, and the examples pass on the same inputs."""

import functools
import runpy

import numpy as np
import planted
import probes
import pytest
import torch

import diffharness
from diffharness.cuda import KernelFault, emulate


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


def compared(kernel, fault):
    def function(x, weight):
        return kernel(x.T.contiguous().T if fault == "not_contiguous" else x, weight)

    options = {"framework": "torch", "reference_framework": "torch", "device": "cuda-host"}
    return diffharness.compare(function, reference, inputs_for(fault), **options, wrt=[])


@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_fault_is_caught_and_its_twin_passes(kernel_with, fault):
    kernel, symptom = kernel_with(fault), planted.FAULTS[fault][0]
    result, twin = compared(kernel, fault), compared(kernel_with(""), fault)
    assert twin.ok, twin
    assert not result.ok
    if symptom in ("nan", "value"):
        assert symptom in {finding.symptom for finding in result.findings}, result
    else:
        with emulate(), pytest.raises(KernelFault, match=f"^{symptom} fault"):
            kernel(*map(torch.from_numpy, inputs_for(fault)))


def test_a_fault_that_the_function_catches_is_still_a_finding(kernel_with):
    kernel = kernel_with("race")

    def with_fallback(x, weight):
        try:
            return kernel(x, weight)
        except KernelFault:
            return reference(x, weight)

    assert not compared(with_fallback, "race").ok
