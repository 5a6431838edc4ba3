import extension_op
import ml_dtypes
import numpy as np
import pytest
import torch
import triton_op

import diffharness


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


@pytest.mark.parametrize("kernel", [extension_op, triton_op], ids=["extension", "triton"])
def test_rms_norm(kernel):
    rng = np.random.default_rng(0)
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
        inputs = [rng.normal(size=shape).astype(dtype) for shape in ((3, 100), 100)]
        result = diffharness.compare(
            kernel.rms_norm,
            reference,
            inputs,
            framework="torch",
            reference_framework="torch",
            device="cuda-host",
            wrt=[],
        )
        assert result.ok, result
