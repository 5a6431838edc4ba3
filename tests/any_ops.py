"""Ops of torch and JAX with plain NumPy references, and faults to plant in them."""

import functools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from diffharness import dtypes

erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True)
class Op:
    shapes: tuple
    numpy: object
    torch: object
    jax: object
    #: Makes the inputs out of normal draws, where the op needs others.
    prepare: object = None

    def inputs(self, dtype, seed):
        rng = np.random.default_rng(seed)
        arrays = [rng.standard_normal(shape) for shape in self.shapes]
        arrays = self.prepare(*arrays) if self.prepare else arrays
        return [x.astype(dtypes.by_name(dtype)) if x.dtype == float else x for x in arrays]

    @functools.cache  # noqa: B019
    def function(self, framework, fault=None, gain=1.0):
        """The framework's own op; with `fault`, one whose forward or backward is wrong."""
        function = getattr(self, framework)
        function = plant(function, framework, fault, gain) if fault else function
        return jax.jit(function) if framework == "jax" else function


def plant(function, framework, fault, gain):
    """Scales the pass that `fault` names, or zeroes one "element" of the first gradient."""
    scale = lambda array: array * gain  # noqa: E731
    keep = lambda array: array  # noqa: E731
    if fault == "forward":
        return lambda *xs: through(framework, scale, keep)(function(*xs))
    change = scale if fault == "backward" else ZERO_MEDIAN[framework]
    return lambda x, *others: function(through(framework, keep, change)(x), *others)


def through(framework, forward, backward):
    """A function with these two passes, whether they belong together or not."""
    if framework == "jax":
        function = jax.custom_vjp(lambda x: forward(x))
        function.defvjp(lambda x: (forward(x), None), lambda _, grad: (backward(grad),))
        return function

    class Through(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward(x).clone()

        @staticmethod
        def backward(ctx, grad):
            return backward(grad)

    return Through.apply


def _zero_median_torch(grad):
    flat = grad.flatten().clone()
    flat[flat.abs().argsort()[(len(flat) + int((flat == 0).sum())) // 2]] = 0
    return flat.reshape(grad.shape)


def _zero_median_jax(grad):
    flat = grad.ravel()
    place = jnp.argsort(jnp.abs(flat))[(flat.size + (flat == 0).sum()) // 2]
    return flat.at[place].set(0).reshape(grad.shape)


ZERO_MEDIAN = {"torch": _zero_median_torch, "jax": _zero_median_jax}


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, w, b, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * w + b


def logsumexp(x):
    top = x.max(-1)
    return top + np.log(np.exp(x - top[..., None]).sum(-1))


def conv2d(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    return np.tensordot(windows, w, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def gelu(x):
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


OPS = {
    "softmax": Op(((8, 100),), softmax, lambda x: torch.softmax(x, -1), jax.nn.softmax),
    "layer_norm": Op(
        ((32, 64), (64,), (64,)),
        layer_norm,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        lambda x, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
    ),
    "logsumexp": Op(
        ((4, 500),), logsumexp, lambda x: torch.logsumexp(x, -1), lambda x: jax.nn.logsumexp(x, -1)
    ),
    "matmul": Op(((4, 4096), (4096, 4)), np.matmul, torch.matmul, jnp.matmul),
    "conv2d": Op(
        ((2, 4, 9, 10), (5, 4, 3, 3)),
        conv2d,
        F.conv2d,
        lambda x, w: jax.lax.conv(x, w, (1, 1), "VALID"),
    ),
    "cumsum": Op(
        ((2, 1000),),
        lambda x: np.cumsum(x, -1),
        lambda x: torch.cumsum(x, -1),
        lambda x: jnp.cumsum(x, -1),
    ),
    "gelu": Op(((8, 50),), gelu, F.gelu, lambda x: jax.nn.gelu(x, approximate=False)),
}


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])) @ v


def cosine(a, b, xp=np):
    return (a * b).sum(-1) / (xp.linalg.norm(a, axis=-1) * xp.linalg.norm(b, axis=-1))


def jax_attention(q, k, v):
    return jax.nn.softmax(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])) @ v


OPS |= {
    "attention": Op(((2, 12, 16),) * 3, attention, F.scaled_dot_product_attention, jax_attention),
    "rms_norm": Op(
        ((16, 48), (48,)),
        lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w,
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        lambda x, w: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w,
    ),
    "silu": Op(((8, 50),), lambda x: x / (1 + np.exp(-x)), F.silu, jax.nn.silu),
    "softplus": Op(((8, 50),), lambda x: np.log1p(np.exp(x)), F.softplus, jax.nn.softplus),
    "max_pool2d": Op(
        ((2, 3, 8, 12),),
        lambda x: x.reshape(2, 3, 4, 2, 6, 2).max((3, 5)),
        lambda x: F.max_pool2d(x, 2),
        lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, *[(1, 1, 2, 2)] * 2, "VALID"),
    ),
    "var": Op(
        ((6, 200),), lambda x: x.var(-1, ddof=1), lambda x: x.var(-1), lambda x: x.var(-1, ddof=1)
    ),
    "cumprod": Op(
        ((8, 24),),
        lambda x: np.cumprod(x, -1),
        lambda x: torch.cumprod(x, -1),
        lambda x: jnp.cumprod(x, -1),
        lambda x: [1 + x / 5],
    ),
    "cosine_similarity": Op(
        ((16, 64),) * 2, cosine, F.cosine_similarity, functools.partial(cosine, xp=jnp)
    ),
    "embedding": Op(
        ((20, 16), (300,)),
        lambda table, rows: table[rows],
        lambda table, rows: F.embedding(rows, table),
        lambda table, rows: jnp.take(table, rows, axis=0),
        lambda table, draws: [table, np.minimum(np.abs(draws) * 8, 19).astype(np.int32)],
    ),
    "atan2": Op(((300,),) * 2, np.arctan2, torch.atan2, jnp.arctan2),
}


@functools.cache
def tril_triu(k, gain=1.0, only=None):
    """Both triangles, with a gradient times `gain`. With `only`, it has no other dtype."""
    scaled = through("torch", lambda x: x, lambda grad: grad * gain)

    def function(x):
        if only is not None and x.dtype != only:
            raise TypeError(f"no kernel for {x.dtype}")
        x = scaled(x)
        return torch.tril(x, k), torch.triu(x, k)

    return function


def like_chainer(seed):
    """k, the input and the upstream gradients, drawn as in the test that raised the alarm."""
    rng = np.random.default_rng(seed)
    x, *grads = rng.uniform([[[0]], [[-1]], [[-1]]], 1, (3, 4, 3)).astype(np.float16)
    return int(rng.integers(-2, 3)), x, grads


def normal(*shape, dtype="float32", seed=0, scale=1.0):
    draws = scale * np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(draws).astype(dtypes.by_name(dtype))


def symptoms(result):
    return [(each.verdict, each.check, each.symptom) for each in result.findings]


def passes(result):
    assert set(result.counts) == {"pass"}, str(result)
