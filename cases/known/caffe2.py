"""Caffe2's MaxPool on the CPU. Its RoI ops are the classic ones in `roi.py`."""

from __future__ import annotations

import numpy as np

from diffharness.dtypes import Array

from . import roi
from .parts.model import NO_ARRAYS, FlawModel, Run, Simulated
from .parts.windows import Windows


def _max_pool(run: Run) -> Simulated:
    x, windows = run.x, Windows(run.call, keeps_last=False)
    kept = Windows(run.call, keeps_last=True).shape
    if (np.not_equal(kept, windows.shape) & (windows.padding == 0)).any():
        return NO_ARRAYS if "window-past-end" in run.flaws else None
    values = windows.read(x, -np.inf)
    y = values.max(axis=-1)
    channels_last = not x.flags.c_contiguous and x.transpose(0, 2, 3, 1).flags.c_contiguous
    if channels_last and "lowest-start" in run.flaws:
        y = np.maximum(y, np.finfo(np.float32).min)
    undefined = np.isnan(y) & ("nan-undefined" in run.flaws)
    if run.grad is None:
        middle, reach = _any_number(windows.read(x, np.nan))
        return [(np.where(undefined, middle, y), np.where(undefined, reach, 0))]
    takers = (values == y[..., None]) & windows.inside
    if "every-tie" not in run.flaws:
        takers &= takers.cumsum(axis=-1) == 1
    # Any number may equal an undefined maximum, and so gets all of that gradient or none.
    grad, may_take = run.grad[..., None], undefined[..., None] & ~np.isnan(values)
    halves = np.where(may_take, grad / 2, 0)
    mass = np.where(windows.add(may_take), windows.add(np.abs(grad) * (takers | may_take)), 0)
    rounding = 2 * values.shape[-1] * np.finfo(np.float32).eps * mass  # of both sums
    return [(windows.add(takers * grad + halves), windows.add(np.abs(halves)) + rounding)]


def _any_number(values: Array) -> tuple[Array, Array]:
    """The middle and the reach of each window's numbers; endless, unless they are finite.

    pool_op.cc takes Eigen's maxima of pairs, and each gives one of its two operands.
    """
    low, high = (each.reduce(values.astype(np.float64), axis=-1) for each in (np.fmin, np.fmax))
    middle = (low + high) / 2
    return middle, np.where(np.isfinite(middle), np.maximum(high - middle, middle - low), np.inf)


MODEL = FlawModel(
    {"roi_align": roi.classic, "max_pool2d": _max_pool},
    {
        "empty-mean": "the sum of no samples is divided by 0",
        "every-tie": "each cell that equals a window's maximum gets its whole gradient",
        "lowest-start": "with channels last, a maximum starts from the lowest finite float32",
        "nan-undefined": "the maximum of a window with a NaN may be any of its cells",
        "window-past-end": "without padding, rounding up keeps a window that starts past the map",
    },
    layouts=("batched", "unbatched", "per_image"),
)
