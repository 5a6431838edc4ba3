"""Eight ops, each declared by its reference and a description of its inputs.

test_declared_ops.py checks another implementation of each.
"""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Float, Int8

import diffharness
from diffharness import Tensor

T = torch.Tensor


@diffharness.op(framework="torch", inputs={"x": "... n", "w": "n"}, arguments={"eps": [1e-5, 1e-6]})
def rms_norm(x: T, w: T, eps: float) -> T:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * w


@diffharness.op(
    framework="torch",
    inputs={"q": "b h s d", "k": "b g s d", "v": "b g s d"},
    where=lambda h, g: h % g == 0,
    sizes={"d": [16, 64]},
)
def causal_attention(q: T, k: T, v: T) -> T:
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


LABELS = Tensor("t", dtype="int64", values=(0, "v"), special=["ignore_index"])


@diffharness.op(
    framework="torch", inputs={"logits": "t v", "labels": LABELS}, arguments={"ignore_index": -100}
)
def cross_entropy(logits: T, labels: T, ignore_index: int) -> T:
    kept = labels != ignore_index
    picked = logits[kept].float() if logits.itemsize < 4 else logits[kept]
    losses = -picked.log_softmax(-1).gather(1, labels[kept, None])
    return losses.mean().to(logits.dtype)


@diffharness.op(
    framework="torch", inputs={"table": "v d", "ids": Tensor("...", dtype="int64", values=(0, "v"))}
)
def embedding(table: T, ids: T) -> T:
    return table.double()[ids].to(table.dtype)


ANGLES = Tensor("s half", values=(-1, 1), grad=False)


@diffharness.op(framework="torch", inputs={"x": "b h s 2*half", "cos": ANGLES, "sin": ANGLES})
def rotary(x: T, cos: T, sin: T) -> T:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _offsets(rng: np.random.Generator, rows: int, segments: int) -> np.ndarray:
    return np.sort([0, *rng.integers(0, rows + 1, segments - 1), rows])


@diffharness.op(
    framework="torch",
    inputs={"x": "rows d", "offsets": Tensor("segments+1", dtype="int64", values=_offsets)},
)
def segment_sum(x: T, offsets: T) -> T:
    segment = torch.repeat_interleave(offsets.diff())
    total = torch.zeros(len(offsets) - 1, x.shape[1], dtype=torch.float64)
    return total.index_add(0, segment, x.double()).to(x.dtype)


@diffharness.op(framework="torch")
def int8_matmul(
    a: Int8[T, "m k"], b: Int8[T, "k n"], a_scale: Float[T, "m"], b_scale: Float[T, "n"]
) -> Float[T, "m n"]:
    product = (a.long() @ b.long()).double() / 127**2
    return (product * a_scale[:, None] * b_scale).to(a_scale.dtype)


MLP = torch.nn.Sequential(torch.nn.LayerNorm(12), torch.nn.Linear(12, 20), torch.nn.GELU())
mlp = diffharness.op(MLP, framework="torch", examples=[(torch.randn(4, 9, 12),)], name="mlp")
