"""Independent right implementations of common ops: plain, fused, tiled and reordered."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from any_ops import OPS, attention, layer_norm, logsumexp, softmax

from diffharness import dtypes


def fused(function):
    """As a kernel is: it loads into float32, and rounds only what it stores."""

    def kernel(*inputs):
        wide = [x.float() if x.is_floating_point() and x.itemsize < 4 else x for x in inputs]
        return function(*wide).to(inputs[0].dtype)

    return kernel


def fused_jax(function):
    def kernel(*inputs):
        wide = [x.astype("float32") if x.dtype.itemsize == 2 else x for x in inputs]
        return function(*wide).astype(inputs[0].dtype)

    return jax.jit(kernel)


def online_softmax(x):
    top, total = x[..., :1].detach(), 0
    for tile in x.split(16, -1):
        higher = torch.maximum(top, tile.detach().amax(-1, keepdim=True))
        total = total * (top - higher).exp() + (tile - higher).exp().sum(-1, keepdim=True)
        top = higher
    return (x - top).exp() * (1 / total)


def flash(q, k, v):
    """In base 2, a tile of keys at a time."""
    scale = math.log2(math.e) / math.sqrt(q.shape[-1])
    top, total, out = torch.full_like(q[..., :1], -math.inf), 0, 0
    for keys, values in zip(k.split(5, -2), v.split(5, -2), strict=True):
        scores = q @ keys.mT * scale
        higher = torch.maximum(top, scores.detach().amax(-1, keepdim=True))
        weights, fade = (scores - higher).exp2(), (top - higher).exp2()
        total, out = total * fade + weights.sum(-1, keepdim=True), out * fade + weights @ values
        top = higher
    return out / total


def split_k(a, b):
    return sum(x @ y for x, y in zip(a.split(24, 1)[::-1], b.split(24)[::-1], strict=True))


def one_by_one(x):
    return sum(x.unbind(-1))


def welford_norm(x, w, b):
    mean, squares = 0, 0
    for count, column in enumerate(x.split(1, -1), 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    return torch.addcmul(b, (x - mean) * (squares / x.shape[-1] + 1e-5).rsqrt(), w)


def plain_norm(x, w, b):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * w + b


def im2col(x, w):
    y = w.flatten(1) @ F.unfold(x, w.shape[2:])
    return y.unflatten(-1, (x.shape[2] - w.shape[2] + 1, -1))


def rotate(x, angles, xp=torch):
    first, second = x[..., :8], x[..., 8:]
    cos, sin = xp.cos(angles), xp.sin(angles)
    return xp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def complex_rotate(x, angles):
    z = torch.complex(x[..., :8], x[..., 8:]) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([z.real, z.imag], -1)


def mlp(x, w, v, xp=np):
    return xp.maximum(x @ w, 0) @ v


def _shapes(*shapes):
    return lambda rng: [rng.standard_normal(shape) for shape in shapes]


def _labelled(rng):
    return [2 * rng.standard_normal((6, 50)), rng.integers(0, 50, 6).astype(np.int32)]


#: For each op: its inputs, and its forms. The first of each framework also serves as a reference.
FORMS = {
    "softmax": (
        _shapes((5, 70)),
        {
            "numpy": [softmax],
            "torch": [
                lambda x: x.softmax(-1),
                fused(online_softmax),
                fused(lambda x: (x - x.logsumexp(-1, True)).exp()),
                lambda x: (e := (x - x.detach().amax(-1, True)).exp()) / e.sum(-1, True),
            ],
            "jax": [jax.jit(jax.nn.softmax), fused_jax(jax.nn.softmax)],
        },
    ),
    "attention": (
        _shapes(*[(2, 12, 16)] * 3),
        {
            "numpy": [attention],
            "torch": [
                F.scaled_dot_product_attention,
                fused(flash),
                lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v,
                lambda q, k, v: ((q / 4) @ k.mT).softmax(-1) @ v,
            ],
            "jax": [jax.jit(OPS["attention"].jax)],
        },
    ),
    "layer_norm": (
        _shapes((9, 24), (24,), (24,)),
        {
            "numpy": [layer_norm],
            "torch": [plain_norm, fused(OPS["layer_norm"].torch), fused(welford_norm)],
            "jax": [fused_jax(OPS["layer_norm"].jax)],
        },
    ),
    "rms_norm": (
        _shapes((9, 40), (40,)),
        {
            "numpy": [OPS["rms_norm"].numpy],
            "torch": [
                OPS["rms_norm"].torch,
                lambda x, w: x * (x.square().mean(-1, True) + 1e-6).rsqrt() * w,
                lambda x, w: w * x / ((x * x).sum(-1, True) / 40 + 1e-6).sqrt(),
                fused(OPS["rms_norm"].torch),
            ],
            "jax": [fused_jax(OPS["rms_norm"].jax)],
        },
    ),
    "matmul": (
        _shapes((7, 200), (200, 6)),
        {
            "numpy": [np.matmul],
            "torch": [
                torch.matmul,
                fused(split_k),
                fused(lambda a, b: one_by_one(a[:, None] * b.T)),
            ],
            "jax": [jax.jit(jnp.matmul)],
        },
    ),
    "scaled_matmul": (
        _shapes((7, 60), (60, 6)),
        {
            "numpy": [lambda a, b: a @ b * 0.3],
            "torch": [lambda a, b: a @ b * 0.3, lambda a, b: (a * 0.3) @ b],
            "jax": [jax.jit(lambda a, b: a @ (b * 0.3))],
        },
    ),
    "conv2d": (
        _shapes((2, 3, 6, 7), (4, 3, 3, 3)),
        {
            "numpy": [OPS["conv2d"].numpy],
            "torch": [fused(F.conv2d), fused(im2col)],
            "jax": [jax.jit(OPS["conv2d"].jax)],
        },
    ),
    "cumsum": (
        _shapes((2, 300)),
        {
            "numpy": [OPS["cumsum"].numpy],
            "torch": [OPS["cumsum"].torch, fused(lambda x: x @ x.new_ones(300, 300).triu())],
            "jax": [fused_jax(OPS["cumsum"].jax)],
        },
    ),
    "logsumexp": (
        _shapes((4, 90)),
        {
            "numpy": [logsumexp],
            "torch": [OPS["logsumexp"].torch, fused(lambda x: x.exp().sum(-1).log())],
            "jax": [jax.jit(OPS["logsumexp"].jax)],
        },
    ),
    "cross_entropy": (
        _labelled,
        {
            "numpy": [lambda x, t: logsumexp(x) - x[np.arange(6), t]],
            "torch": [
                lambda x, t: F.cross_entropy(x, t.long(), reduction="none"),
                fused(lambda x, t: -online_softmax(x)[range(6), t].log()),
            ],
            "jax": [fused_jax(lambda x, t: -jax.nn.log_softmax(x)[jnp.arange(6), t])],
        },
    ),
    "gelu": (
        _shapes((6, 40)),
        {
            "numpy": [OPS["gelu"].numpy],
            "torch": [F.gelu, fused(lambda x: x * torch.special.ndtr(x))],
            "jax": [fused_jax(OPS["gelu"].jax)],
        },
    ),
    "swiglu": (
        _shapes((6, 40), (6, 40)),
        {
            "numpy": [lambda a, b: a / (1 + np.exp(-a)) * b],
            "torch": [
                lambda a, b: F.silu(a) * b,
                lambda a, b: b * (a * a.sigmoid()),
                fused(lambda a, b: F.silu(a) * b),
            ],
            "jax": [jax.jit(lambda a, b: jax.nn.silu(a) * b)],
        },
    ),
    "rotary": (
        _shapes((9, 16), (9, 8)),
        {
            "numpy": [lambda x, a: rotate(x, a, np)],
            "torch": [rotate, fused(complex_rotate)],
            "jax": [jax.jit(lambda x, a: rotate(x, a, jnp))],
        },
    ),
    "relu_mlp": (
        _shapes((8, 20), (20, 30), (30, 5)),
        {
            "numpy": [mlp],
            "torch": [
                lambda x, w, v: (x @ w).relu() @ v,
                fused(lambda x, w, v: (x @ w).relu() @ v),
            ],
            "jax": [jax.jit(lambda x, w, v: mlp(x, w, v, jnp))],
        },
    ),
    "max_pool2d": (
        lambda rng: [np.round(4 * rng.standard_normal((2, 3, 8, 12))) / 4],
        {
            "numpy": [OPS["max_pool2d"].numpy],
            "torch": [OPS["max_pool2d"].torch, lambda x: x.reshape(2, 3, 4, 2, 6, 2).amax((3, 5))],
            "jax": [jax.jit(OPS["max_pool2d"].jax)],
        },
    ),
    "var": (
        _shapes((6, 80)),
        {
            "numpy": [OPS["var"].numpy],
            "torch": [OPS["var"].torch, lambda x: (x - x.mean(-1, True)).square().sum(-1) / 79],
            "jax": [jax.jit(OPS["var"].jax)],
        },
    ),
}


def inputs_of(name, dtype, seed):
    """Scaled by a quarter, one or three."""
    arrays = FORMS[name][0](np.random.default_rng([seed, 7]))
    scale = (1, 0.25, 3)[seed % 3]
    return [(x * scale).astype(dtypes.by_name(dtype)) if x.dtype == float else x for x in arrays]


def implementations(name):
    forms = FORMS[name][1]
    return [(framework, fn) for framework in ("torch", "jax") for fn in forms[framework]]
