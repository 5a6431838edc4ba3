"""Triton's arithmetic and syntax mean what they do on a GPU."""

import runpy

import pytest
import torch
import torch.nn.functional as F

from diffharness.cuda import NotEmulated, emulate

SOURCE = """
import triton
import triton.language as tl
from triton.language import exp, static_range
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh

@triton.jit
def later(a, b):
    return a if a > b else b

@triton.jit
def linear(a, b, c, d):
    return a * c, b * c + d

@triton.jit
def counted(a):
    for i in range(2):
        for j in static_range(2):
            a += (i.to(tl.int64) - 3) // 2 + (5, 6)[j]
    return a

@triton.jit
def kernel(x, y, result, eps):
    i = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    a, b = tl.load(x + i), tl.load(y + i)
    tl.store(result + i, {})
"""

A, B = torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0))
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(expression, dtype=torch.float32, a=A, b=B):
        (path := tmp_path / "k.py").write_text(SOURCE.format(expression))
        result = torch.zeros(16, 16, dtype=torch.float64)
        with emulate():
            runpy.run_path(path)["kernel"][(1,)](a.to(dtype), b.to(dtype), result, 0.1, num_warps=2)
        return result

    return evaluate


def pairwise_sum(x):
    return x if x.shape[1] == 1 else pairwise_sum(x[:, ::2] + x[:, 1::2])


def recurrence(a, b):
    return (
        b if len(b) == 1 else torch.cat([r := recurrence(a[:-1], b[:-1]), r[-1:] * a[-1] + b[-1]])
    )


EXACT = {
    "a * b - a": (BF16, lambda a, b: a * b - a),
    "tl.where(a < b, -a, tl.abs(b) + 1)": (BF16, lambda a, b: torch.where(a < b, -a, b.abs() + 1)),
    "tl.sum(a, 1, keep_dims=True)": (BF16, lambda a, _: pairwise_sum(a)),
    "a.max(0)[None, :]": (BF16, lambda a, _: a.amax(0)),
    "(a * 9).to(tl.int32)": (BF16, lambda a, _: (a * 9).int()),
    "a.to(tl.bfloat16)": (torch.float32, lambda a, _: a.to(BF16)),
    "a.to(tl.bfloat16, 'rtz')": (
        torch.float32,
        lambda a, _: (a.view(torch.int32) & -65536).view(a.dtype),
    ),
    "(a * 300).to(tl.float8e4nv).to(tl.float32)": (
        torch.float32,
        lambda a, _: (a * 300).clamp(-448, 448).to(FP8),
    ),
    "(a * 1e30).to(tl.int32)": (
        torch.float32,
        lambda a, _: torch.where(a > 0, 2**31 - 1, -(2**31)),
    ),
    "eps.to(tl.float64)": (torch.float32, lambda *_: torch.tensor(0.1)),
    "a > 0 and b > 0": (torch.float32, lambda a, b: (a > 0) & (b > 0)),
    "a > 0 or not b > 0": (torch.float32, lambda a, b: (a > 0) | (b <= 0)),
    "min(a, max(b, 0.0))": (torch.float32, lambda a, b: a.minimum(b.relu())),
    "counted(i)": (torch.float32, lambda *_: torch.arange(256).reshape(16, 16) + 18),
    "tl.argmax(a.to(tl.int32), 1)[:, None]": (torch.float32, lambda a, _: a.int().argmax(1, True)),
    "tl.reduce(a, None, later)": (torch.float32, lambda a, _: a.max()),
    "tl.sort(a)": (torch.float32, lambda a, _: a.sort()[0]),
    "libdevice.popc(i)": (
        torch.float32,
        lambda *_: torch.tensor([n.bit_count() for n in range(256)]).view(16, 16),
    ),
}


@pytest.mark.parametrize("expression", EXACT)
def test_to_the_last_bit(evaluate, expression):
    dtype, right = EXACT[expression]
    expected = right(A.to(dtype), B.to(dtype)).double()
    assert torch.equal(evaluate(expression, dtype), expected.expand(16, 16))


CLOSE = {
    "tanh(a) + exp(b)": lambda a, b: a.tanh() + b.exp(),
    "libdevice.rsqrt(a * a) * libdevice.pow(b, 3)": lambda a, b: b**3 / a.abs(),
    "tl.erf(a) + libdevice.round(b) + libdevice.fast_expf(a)": lambda a, b: (
        a.erf() + b.round() + a.exp()
    ),
    "libdevice.cospi(a) + libdevice.erfc(b)": lambda a, b: (a * torch.pi).cos() + b.erfc(),
    "tl.softmax(a, 1, keep_dims=True)": lambda a, _: F.softmax(a, 1),
    "tl.cumsum(a, 1, reverse=True)": lambda a, _: a.flip(1).cumsum(1).flip(1),
    "tl.associative_scan((a, b), 0, linear)[1]": recurrence,
    "tl.dot(a, b, input_precision='ieee')": torch.matmul,
    "tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))": lambda a, b: (
        a.to(BF16).double() @ b.to(BF16).double()
    ),
}


@pytest.mark.parametrize("expression", CLOSE)
def test_to_the_precision_of_float32(evaluate, expression):
    expected = CLOSE[expression](A.double(), B.double())
    torch.testing.assert_close(evaluate(expression), expected, rtol=1e-5, atol=1e-5)


def test_a_dot_of_float32_has_the_precision_of_tf32(evaluate):
    a = torch.full((16, 16), 1 + 2.0**-10 + 2.0**-12)
    assert evaluate("tl.dot(a, b)", a=a, b=torch.eye(16)).unique().tolist() == [1 + 2.0**-10]


def test_atomics_on_one_address_take_turns(evaluate):
    old = evaluate("tl.atomic_add(x + i * 0, b)", BF16, torch.zeros(16, 16), torch.ones(16, 16))
    assert sorted(old.flatten().tolist()) == list(range(256))


def test_a_function_that_libdevice_lacks_here_is_named(evaluate):
    with pytest.raises(NotEmulated, match=r"libdevice's fadd_rz.*k\.py:27"):
        evaluate("libdevice.add_rz(a, b)")
