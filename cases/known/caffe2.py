"""Caffe2's MaxPool on the CPU. Its RoI ops are the classic ones in `roi.py`."""

from __future__ import annotations

import numpy as np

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
        return [(y, np.where(undefined, np.inf, 0))]
    takers = (values == y[..., None]) & windows.inside
    if "every-tie" not in run.flaws:
        takers &= takers.cumsum(axis=-1) == 1
    reached = windows.add(np.broadcast_to(undefined[..., None], takers.shape))
    return [(windows.add(takers * run.grad[..., None]), np.where(reached, np.inf, 0))]


MODEL = FlawModel(
    {"roi_align": roi.classic, "max_pool2d": _max_pool},
    {
        "empty-mean": "the sum of no samples is divided by 0",
        "every-tie": "each cell that equals a window's maximum gets its whole gradient",
        "lowest-start": "with channels last, a maximum starts from the lowest finite float32",
        "nan-undefined": "the maximum of a window with a NaN is undefined, and equals no cell",
        "window-past-end": "without padding, rounding up keeps a window that starts past the map",
    },
    layouts=("batched", "unbatched", "per_image"),
)
