"""RMS norm as a Triton kernel, written as for a GPU: one program for each row."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

CONFIGS = [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 128})]


@triton.autotune(CONFIGS, key=["n"])  # type: ignore[untyped-decorator]
@triton.jit  # type: ignore[untyped-decorator]
def rms_norm_kernel(
    x: tl.tensor, weight: tl.tensor, y: tl.tensor, n: int, eps: float, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0) * n
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + i, mask=i < n, other=0).to(tl.float32)
        squares += (values * values).to(squares.dtype)
    scale = tl.rsqrt(tl.sum(squares).to(tl.float32) / n + eps)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        result = tl.load(x + row + i, mask=i < n) * scale * tl.load(weight + i, mask=i < n)
        tl.store(y + row + i, result, mask=i < n)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    assert x.is_cuda
    x = x.contiguous()
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    rows, n = x.shape[:-1].numel(), x.shape[-1]
    rms_norm_kernel[(rows,)](x, weight.contiguous(), y, n, eps)
    return y
