"""An implementation of each op in declared_ops.py, written as a kernel would compute it."""

import jax
import jax.numpy as jnp
import torch
from declared_ops import (
    causal_attention,
    cross_entropy,
    embedding,
    int8_matmul,
    mlp,
    rms_norm,
    rotary,
    segment_sum,
)

import diffharness

F = torch.nn.functional


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def fused_rms_norm(x, w, eps):
    mean = torch.linalg.vecdot(wide(x), wide(x))[..., None] / x.shape[-1]
    return (wide(x) * wide(w) / (mean + eps).sqrt()).to(x.dtype)


@jax.jit
def jax_rms_norm(x, w, eps):
    y = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return (y * jax.lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + eps) * w).astype(x.dtype)


def flash_attention(q, k, v, tile=64):
    """Keys come a tile at a time, with a running maximum and sum."""
    (batch, heads, length, depth), groups = q.shape, k.shape[1]
    queries = wide(q).reshape(batch, groups, heads // groups, length, depth) / depth**0.5
    keys, values, places = wide(k)[:, :, None], wide(v)[:, :, None], torch.arange(length)
    out, total, top = queries * 0, 0, queries.new_tensor(-torch.inf)
    for start in range(0, length, tile):
        part = slice(start, start + tile)
        scores = queries @ keys[..., part, :].transpose(-1, -2)
        scores = scores.masked_fill(places[part] > places[:, None], -torch.inf)
        top, before = torch.maximum(top, scores.detach().amax(-1, keepdim=True)), top
        weights, kept = (scores - top).exp(), (before - top).exp()
        out = out * kept + weights @ values[..., part, :]
        total = total * kept + weights.sum(-1, keepdim=True)
    return (out / total).reshape(q.shape).to(q.dtype)


def fused_cross_entropy(logits, labels, ignore_index):
    return F.cross_entropy(wide(logits), labels, ignore_index=ignore_index).to(logits.dtype)


def gathered_embedding(table, ids):
    return F.embedding(ids, wide(table)).to(table.dtype)


def complex_rotary(x, cos, sin):
    turned = torch.complex(*wide(x).chunk(2, -1)) * torch.complex(wide(cos), wide(sin))
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def bagged_segment_sum(x, offsets):
    rows = torch.arange(len(x))
    member = (rows >= offsets[:-1, None]) & (rows < offsets[1:, None])
    return (member.to(wide(x).dtype) @ wide(x)).to(x.dtype)


def scaled_matmul(a, b, a_scale, b_scale):
    product = (a.int() @ b.int()).to(wide(a_scale).dtype)
    return (product * torch.outer(wide(a_scale) / 127, wide(b_scale) / 127)).to(a_scale.dtype)


class FusedMlp(torch.nn.Sequential):
    def forward(self, x):
        norm, linear = self[0], self[1]
        centred = wide(x) - wide(x).mean(-1, keepdim=True)
        y = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + norm.eps)
        y = (y * wide(norm.weight) + wide(norm.bias)) @ wide(linear.weight).T + wide(linear.bias)
        return (y * torch.special.ndtr(y)).to(x.dtype)


fused_mlp = FusedMlp(torch.nn.LayerNorm(12), torch.nn.Linear(12, 20))

PAIRS = {
    "rms_norm": (rms_norm, fused_rms_norm),
    "causal_attention": (causal_attention, flash_attention),
    "cross_entropy": (cross_entropy, fused_cross_entropy),
    "embedding": (embedding, gathered_embedding),
    "rotary": (rotary, complex_rotary),
    "segment_sum": (segment_sum, bagged_segment_sum),
    "int8_matmul": (int8_matmul, scaled_matmul),
    "mlp": (mlp, fused_mlp),
}

test_rms_norm = diffharness.suite(rms_norm, fused_rms_norm, framework="torch", dtypes="bfloat16")
