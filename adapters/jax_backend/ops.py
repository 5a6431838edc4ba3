"""The six RoI ops on NumPy arrays: validation, working precision, padding and compilation."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from diffharness.dtypes import Array, widen

from .. import checks
from . import align, pool
from .bins import Grid, channel_mean, mean
from .padding import Extent, crop, fit, pad

Kernel = Callable[[jax.Array, Grid], jax.Array]

#: Shapes to pad to, smallest first. A call that fits in none is compiled for its own shape.
_SEPARABLE = (Extent(4, 16, 16, 16, 8, 8), Extent(4, 32, 48, 48, 32, 16))
_PER_CHANNEL = (Extent(4, 64, 16, 16, 8, 64), Extent(4, 256, 32, 32, 32, 256))
_PER_BIN = (Extent(4, 16, 64, 64, 8, 16), Extent(4, 16, 64, 64, 32, 64))
#: Every step of a maximum visits the padding too; past this many, compiling is cheaper.
_PADDED_STEPS = 400
#: A program for one large shape runs only a few times, and compiles three times as fast so.
_QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@dataclass(frozen=True)
class Op:
    kernel: Kernel
    #: The kernel takes the rows and the columns of the output, and not a list of its bins.
    separable: bool = False
    position_sensitive: bool = False


OPS = {
    "roi_align": Op(partial(align.average, mean), separable=True),
    "roi_max_align": Op(align.largest),
    "ps_roi_align": Op(partial(align.average, channel_mean), position_sensitive=True),
    "roi_pool": Op(pool.largest),
    "roi_average_pool": Op(partial(pool.average, mean, inclusive=True), separable=True),
    "ps_roi_pool": Op(
        partial(pool.average, channel_mean, inclusive=False), position_sensitive=True
    ),
}


def run(
    op: Op,
    x: Array,
    rois: Array,
    grad_y: Array | None,
    *,
    output_size: object,
    spatial_scale: object,
    sampling_ratio: object = 0,
    aligned: bool = True,
) -> Array:
    """The op's output, or the gradient of x if `grad_y` is given."""
    checks.arrays(x, rois)
    if x.size >= 2**31:
        raise ValueError(f"x has {x.size:,} elements, more than an int32 can index")
    size = checks.output_size(output_size)
    scale = checks.real("spatial_scale", spatial_scale)
    ratio = max(checks.integer("sampling_ratio", sampling_ratio), 0)
    count, channels = len(rois), x.shape[1]
    # `shape` is the kernel's view of the output, and `index` has the bins that it computes.
    shape: tuple[int, ...]
    choices: tuple[Extent, ...]
    index = np.indices(size).reshape(2, -1)
    if op.position_sensitive:
        groups = checks.groups(channels, size)
        y_shape, shape = (count, groups, *size), (count, channels)
        index, choices = np.tile(index, groups), _PER_CHANNEL
    elif op.separable:
        y_shape = shape = (count, channels, *size)
        index, choices = np.arange(max(size)) % np.reshape(size, (2, 1)), _SEPARABLE
    else:
        y_shape, shape = (count, channels, *size), (count, channels, math.prod(size))
        choices = _PER_BIN if _steps(rois, size, scale) <= _PADDED_STEPS else ()

    work = np.float64 if x.dtype == np.float64 else np.float32
    extent = fit(Extent._make((*x.shape, max(count, 1), index.shape[1])), choices)
    boxes = pad(rois[:, ::-1], (extent.rois, 5), work).T  # y2, x2, y1, x1, image or 0
    grid: dict[str, Any] = {
        "image": boxes[4].astype(np.int32),
        "side": np.array(x.shape[2:], np.int32).reshape(2, 1, 1),
        "bins": np.array(size, np.int32).reshape(2, 1, 1),
        "bin_index": pad(index, (2, extent.bins), np.int32)[:, None],
        "sampling_ratio": np.array(ratio, np.int32),
        "aligned": np.array(aligned, np.bool_),
    }
    forward, backward = _programs(op.kernel, (extent, work), optimise=extent in choices)
    with jax.enable_x64(work is np.float64):
        grid["first"], grid["last"] = _scale(boxes[:4, :, None], np.array(scale, work))
        y, pullback = forward(_cast(pad(x, extent[:4], x.dtype), work), Grid(**grid))
        if grad_y is None:
            return crop(np.asarray(_cast(y, x.dtype)), shape).reshape(y_shape)
        (grad_x,) = backward(pullback, _cast(pad(grad_y.reshape(shape), y.shape, x.dtype), work))
        return crop(np.asarray(_cast(grad_x, x.dtype)), x.shape).copy()


@jax.jit
def _scale(corners: Array, scale: Array) -> tuple[jax.Array, jax.Array]:
    """A program of its own. Within a kernel XLA repeats a cheap product wherever it is used, fused
    with an addition in some places only, so a sample's cell and its weight could disagree."""
    scaled = jax.numpy.multiply(corners, scale)
    return scaled[2:], scaled[:2]


def _cast(array: Array | jax.Array, dtype: DTypeLike) -> Array | jax.Array:
    """A program of its own, so that the half types share the float32 kernels."""
    return array if array.dtype == dtype else jax.device_put(array).astype(dtype)


def _steps(rois: Array, size: tuple[int, int], scale: float) -> float:
    """Roughly the most cells in any bin."""
    corners = widen(rois[:, -4:]) * scale
    return float(((corners[:, 2:] - corners[:, :2]) / size[::-1] + 1).prod(1).max(initial=0))


@lru_cache(maxsize=200)
def _programs(
    kernel: Kernel, signature: Hashable, *, optimise: bool
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """New functions for each signature, because JAX frees executables with their function."""
    jit = partial(jax.jit, compiler_options=None if optimise else quick_compilation())
    return (
        jit(lambda x, grid: jax.vjp(lambda x: kernel(x, grid), x)),
        jit(lambda pullback, grad_y: pullback(grad_y)),
    )


@cache
def quick_compilation() -> dict[str, Any]:
    """Those of `_QUICK_COMPILATION` that this release of XLA has."""
    options = {}
    for name, value in _QUICK_COMPILATION.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value})()
            options[name] = value
    return options
