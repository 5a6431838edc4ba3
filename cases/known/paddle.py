"""Paddle's kernels on the CPU."""

from __future__ import annotations

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array

from .parts import resizing, roi_sums
from .parts.model import NO_ARRAYS, FlawModel, Run, Simulated, added_in_order, exactly
from .parts.windows import Windows


def _roi(run: Run) -> Simulated:
    return roi_sums.simulate(run, factored=run.grad is None)


def _max_pool(run: Run) -> Simulated:
    windows = Windows(run.call, keeps_last=True)
    has_vacancy = "vacant-index" in run.flaws and not windows.inside.any(-1).all()
    if not has_vacancy and "unbeaten-start" not in run.flaws:
        return None
    y, index = windows.search(run.x, np.finfo(np.float32).min, unset=-1)
    if run.grad is None:
        return exactly(y, index)
    grad = windows.fit(run.grad)
    if ((index[0, 0] < 0) & (grad[0, 0] != 0)).any():
        return NO_ARRAYS  # a write before the array
    return exactly(added_in_order(windows.planes + index, grad, run.x.shape, in_half=True))


def _extreme(run: Run) -> Simulated:
    x, axis = run.x, run.call.arguments["axis"]
    if "finite-start" not in run.flaws or x.dtype.name not in dtypes.FLOATS:
        return None
    values = np.fmax(x if run.call.op == "argmax" else -x, np.finfo(x.dtype).min)
    keepdims = bool(run.call.arguments["keepdims"])
    return exactly(values.argmax(None if axis is None else int(axis), keepdims=keepdims))


def _resize(run: Run) -> Simulated:
    x = run.x
    cells = resizing.flat_cells([_sources(run, axis) for axis in resizing.axes(run.call)], x.shape)
    if run.grad is None:
        return exactly(x.ravel()[cells])
    return exactly(added_in_order(cells, run.grad, x.shape, "half-sums" in run.flaws))


def _sources(run: Run, axis: resizing.Axis) -> Array:
    if run.call.conventions.get("scale") == "recomputed":
        axis = axis._replace(scale=None)
    if "float-cells" not in run.flaws:
        return axis.exact_cells(centred=False)
    (side, size, scale), real = axis, np.float32
    step = real(side) / real(size) if scale is None else real(1 / float(real(scale)))
    return (np.arange(size, dtype=real) * step).astype(np.intp)


ROI = FlawModel(
    dict.fromkeys(roi_sums.OPS, _roi),
    {
        "empty-mean": "the sum of no samples is divided by 0",
        "float-edges": "bin edges are floor and ceiling of a rounded product",
        "widened-gradient": "the backward pass widens an aligned box to one cell",
        "float32-scale": "the scale is rounded to float32",
        "finite-start": "a maximum starts from the lowest finite number",
    },
    roi_sums.LAYOUTS,
)

INDEX = FlawModel(
    {"max_pool2d": _max_pool, "argmax": _extreme, "argmin": _extreme, "upsample_nearest": _resize},
    {
        "unbeaten-start": "a window's maximum starts from the lowest float32, with the index -1",
        "finite-start": "a search starts from the last finite number, with the index 0",
        "vacant-index": "the backward pass adds at the index -1 of a window without a cell",
        "float-cells": "a source cell is the floor of a product in float32",
        "half-sums": "the gradients of a cell's copies are added in the half type",
    },
)
