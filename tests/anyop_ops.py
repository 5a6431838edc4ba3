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

    def inputs(self, dtype, seed):
        rng = np.random.default_rng(seed)
        return [rng.standard_normal(shape).astype(dtypes.by_name(dtype)) for shape in self.shapes]

    @functools.cache  # noqa: B019
    def function(self, framework, fault=None, gain=1.0):
        """The framework's own op; with `fault`, one whose forward or backward is wrong."""
        function = getattr(self, framework)
        function = plant(function, framework, fault, gain) if fault else function
        return jax.jit(function) if framework == "jax" else function


def plant(function, framework, fault, gain):
    """ "forward" and "backward" scale that pass alone; "element" zeroes one of the first gradient."""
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


#: The ops that the estimator was developed on.
SEVEN = {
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
    "matmul": Op(((2, 4096), (4096, 3)), np.matmul, torch.matmul, jnp.matmul),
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
