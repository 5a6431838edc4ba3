"""`compare` on a norm of two samples in a half type, where one hidden rounding moves the result."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from anyop_ops import normal

from diffharness import compare, dtypes


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)


def plain(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)


@pytest.mark.parametrize("seed", [4, 8, 63, 149])
def test_no_false_alarm_against_numpy(seed):
    x = normal(2, 8, dtype="bfloat16", seed=seed)
    result = compare(batch_norm, plain, [x], framework="torch")
    assert "mismatch" not in result.counts, result


@pytest.mark.parametrize("seed", [0, 15, 16])
def test_no_false_alarm_against_torch(seed):
    x = normal(2, 32, dtype="float16", seed=seed)
    result = compare(batch_norm, batch_norm, [x], framework="torch", reference_framework="torch")
    assert "mismatch" not in result.counts, result


def _bits(y):
    return y.view(torch.int16)


HALF_ONLY = {
    "scaled": lambda y: y * 1.25,
    "low bits dropped": lambda y: (_bits(y) & ~63).view(y.dtype),
    "zero where odd": lambda y: y * (_bits(y) & 1 == 0),
}


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.parametrize("fault", HALF_ONLY)
def test_a_fault_of_the_half_type_alone_is_not_noise(fault, dtype):
    def wrong(x):
        return HALF_ONLY[fault](x.sin()) if x.element_size() == 2 else x.sin()

    result = compare(wrong, np.sin, [normal(2, 32, dtype=dtype)], framework="torch", wrt=[])
    assert "mismatch" in result.counts, result


def test_one_element_just_past_its_bound_is_no_error_of_scale():
    def findings(places):
        off = np.float32([1 + places * 2.0**-23, 1, 1, 1])
        x = np.float32([1.1, 1.2, 1.3, 1.4])
        return compare(lambda x: x * off, lambda x: x, [x], framework="numpy", wrt=[]).findings

    (first,) = next(filter(None, map(findings, range(100))))
    assert "1 of 4 elements" in first.detail
    assert not first.cause
