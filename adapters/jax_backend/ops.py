"""The six RoI ops on NumPy arrays: validation, working precision, padding and compilation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from diffharness.dtypes import Array, widen

from .. import checks
from . import align, pool
from .bins import Grid, channel_mean, mean
from .padding import Extent, crop, fit, pad
from .programs import Programs

_Kernel = Callable[[jax.Array, Grid], jax.Array]

#: Shapes to pad to, smallest first. A call that fits in none is compiled for about its own shape.
_SEPARABLE = (Extent(4, 16, 16, 16, 8, 8), Extent(4, 32, 48, 48, 32, 16))
_PER_CHANNEL = (Extent(4, 64, 16, 16, 8, 64), Extent(4, 256, 32, 32, 32, 256))
_PER_BIN = (Extent(4, 16, 64, 64, 8, 16), Extent(4, 16, 64, 64, 32, 64))
#: Every step of a maximum visits the padding too; past this many, compiling is cheaper.
_PADDED_STEPS = 400


@dataclass(frozen=True)
class Op:
    kernel: _Kernel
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
    programs: Programs,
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
    launch, key = programs.run_kept if extent in choices else programs.run, (op, extent, work)
    with jax.enable_x64(work is np.float64):
        grid["first"], grid["last"] = _scale(boxes[:4, :, None], np.array(scale, work))
        padded = _cast(pad(x, extent[:4], x.dtype), work)
        y, pullback = launch(("forward", key), partial(_forward, op.kernel), padded, Grid(**grid))
        if grad_y is None:
            return crop(np.asarray(_cast(y, x.dtype)), shape).reshape(y_shape)
        padded = _cast(pad(grad_y.reshape(shape), y.shape, x.dtype), work)
        (grad_x,) = launch(("backward", key), _backward, pullback, padded)
        return crop(np.asarray(_cast(grad_x, x.dtype)), x.shape).copy()


def _forward(kernel: _Kernel, x: jax.Array, grid: Grid) -> Any:
    return jax.vjp(lambda x: kernel(x, grid), x)


def _backward(pullback: Callable[[jax.Array], Any], grad_y: jax.Array) -> Any:
    return pullback(grad_y)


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
