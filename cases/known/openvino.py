"""The kernels of OpenVINO's CPU plugin."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array

from .parts import resizing, roi_sums
from .parts.model import FlawModel, Run, Simulated, exactly
from .parts.windows import Windows

_LOWEST_HALF = {"float16": -65504, "bfloat16": -(2 - 2**-7) * 2.0**127}


def _roi(run: Run) -> Simulated:
    return roi_sums.simulate(run, factored=False)


def _max_pool(run: Run) -> Simulated:
    x, dtype, asked = run.x, run.x.dtype, run.call.conventions
    if ("wrapped-start" if dtype == np.int16 else "unbeaten-start") not in run.flaws:
        return None
    if dtype.name in dtypes.FLOATS:
        start: Any = np.finfo(np.float32).min
        x = x.astype(np.float32)
    else:  # 16 bits are widened to 32
        x = x.astype(np.int32) if x.itemsize == 2 else x
        start = np.iinfo(x.dtype).min
    windows = Windows(run.call, keeps_last=asked.get("last_window") != "dropped")
    y, index = windows.search(x, start, unset=0)
    if asked.get("index_base") != "plane":
        index += windows.planes
    if dtype.name in dtypes.HALVES:
        y = np.maximum(y, np.float32(_LOWEST_HALF[dtype.name]))
    return exactly(y.astype(dtype), index)


def _argmin(run: Run) -> Simulated:
    if "nan-restarts" not in run.flaws:
        return None
    axis = int(run.call.arguments["axis"])
    rows = np.moveaxis(dtypes.widen(run.x), axis, -1)
    place = np.arange(rows.shape[-1])
    last_nan = np.where(np.isnan(rows), place, -1).max(axis=-1, keepdims=True)
    after = place >= np.minimum(last_nan + 1, place[-1])
    least = np.where(after, rows, np.inf).min(axis=-1, keepdims=True)
    index = (after & ~(rows > least)).argmax(axis=-1)
    return exactly(np.expand_dims(index, axis) if run.call.arguments["keepdims"] else index)


def _resize(run: Run) -> Simulated:
    x, lines = run.x, [_sources(run, *axis) for axis in resizing.axes(run.call)]
    y = x.ravel()[resizing.flat_cells(lines, x.shape)]
    if x.dtype == np.int32 and "through-float32" in run.flaws:
        y = np.minimum(y.astype(np.float32), np.float32(2**31 - 128)).astype(np.int32)
    return exactly(y)


def _sources(run: Run, side: int, size: int, scale: float | None) -> Array:
    if side == size and "copied" in run.flaws:
        return np.arange(size)
    mode, rounding = resizing.onnx_modes(run.call)
    number: Any = np.float32 if "float-cells" in run.flaws else Fraction
    half, at = number(0.5), np.array([number(each) for each in range(size)])
    ratio = number(size) / number(side) if scale is None else number(scale)
    if mode == "asymmetric":
        coordinates = at / ratio
    elif size == 1 and mode != "half_pixel":
        coordinates = at
    elif mode == "align_corners":
        coordinates = at * (number(side - 1) / number(size - 1))
    else:
        coordinates = (at + half) / ratio - half
    return resizing.rounded(coordinates, rounding)


ROI = FlawModel(
    dict.fromkeys(roi_sums.OPS, _roi),
    {
        "empty-mean": "the sum of no samples is divided by 0",
        "zero-start": "a maximum of samples starts from 0",
        "end-rounded-late": "a box ends at round(x2 + 1), not round(x2) + 1",
        "truncated-bfloat16": "a result is cut to bfloat16, and at best rounded if that is odd",
    },
    roi_sums.LAYOUTS,
)

INDEX = FlawModel(
    {"max_pool2d": _max_pool, "argmin": _argmin, "upsample_nearest": _resize},
    {
        "unbeaten-start": "a maximum starts from the lowest finite value, with the index 0",
        "wrapped-start": "that value is int32's for int16 too, and is cut to 16 bits",
        "nan-restarts": "a minimum gives way to a NaN, and a NaN to whatever follows it",
        "float-cells": "a source coordinate is a quotient in float32",
        "copied": "an axis that keeps its size is copied, whatever its scale",
        "through-float32": "int32 values are copied through float32",
    },
)
