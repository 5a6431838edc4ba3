"""Models of MNN's ArgMax, Pooling and Interp kernels on the CPU, and of their gradients."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from diffharness import Call, registry, shapes
from diffharness.case import Case
from diffharness.dtypes import Array

from .onnx_common import FlawModel, Simulated, Windows, exactly, summed
from .onnx_resize import modes, sizes

_POOL_START = np.float32(-(2**24))


def _extreme(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    x, arguments = np.ascontiguousarray(case.call.inputs["x"]), case.call.arguments
    if ("integer-bits" if case.dtype == "int32" else "finite-start") not in flaws:
        return None
    values, start = x.view(np.float32), np.finfo(np.float32).min
    values = values if case.call.op == "argmax" else -values
    axis, keepdims = int(arguments["axis"] or 0), bool(arguments["keepdims"])
    return exactly(np.asarray(np.fmax(values, start).argmax(axis, keepdims=keepdims)))


def _pool(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    x, windows = case.call.inputs["x"], Windows(case.call, keeps_last=True)
    if check == "backward":
        return _pool_gradient(case, windows, flaws)
    read = windows.inside
    if "stops-at-padding" in flaws:
        read = read & read[..., :1]
    start = _POOL_START if {"low-start", "stops-at-padding"} & set(flaws) else -np.inf
    values = windows.values(x)
    values = np.where(read & (values > start), values, start)
    y, (row, column) = values.max(-1), windows.cells(values.argmax(-1))
    return exactly(y, np.where(y > start, row * x.shape[3] + column, 0))


def _pool_gradient(case: Case, windows: Windows, flaws: Collection[str]) -> Simulated:
    case = shapes.fitted(registry.op("max_pool2d"), case, {"last_window": "kept"})
    assert case.grad_outputs is not None
    x, grad = case.call.inputs["x"], case.grad_outputs[0]
    values = windows.values(x)
    y = np.full(grad.shape, _POOL_START if "low-start" in flaws else -np.inf)
    for tap in np.moveaxis(values, -1, 0):  # as x86 takes a maximum: the second, beside a NaN
        y = np.where(y > tap, y, tap)
    taken = np.where(windows.inside, values, 0) >= y[..., None]
    if "every-tie" not in flaws and "unshifted" not in flaws:
        taken &= taken.cumsum(-1) == 1
    terms = np.moveaxis(grad[..., None] * taken, -1, 0)
    planes = np.arange(0, x.size, x[0, 0].size).reshape(*x.shape[:2], 1, 1)
    top, left = windows.padding if "unshifted" in flaws else (0, 0)
    cells = np.moveaxis((windows.rows + top) * x.shape[3] + windows.columns + left, -1, 0)
    cells = planes + cells[:, None, None]
    if "unshifted" not in flaws:
        inside = np.broadcast_to(np.moveaxis(windows.inside, -1, 0)[:, None, None], cells.shape)
        return [summed(cells[inside], terms[inside], x.shape)]
    if grad.shape[3] == x.shape[3] * windows.stride[0]:  # such rows are copied as one block
        cells = cells - np.arange(grad.shape[3]) * (windows.stride[1] - 1)
    # Each tap has a copy of the map, and is written past its end into the next tap's.
    cells = cells + np.arange(len(cells)).reshape(-1, 1, 1, 1, 1) * x.size
    copies = np.full(max(cells.max() + 1, len(cells) * x.size), np.nan)
    copies[cells.ravel()] = terms.ravel()
    copies = copies[: len(cells) * x.size]
    total, slack = summed(np.arange(copies.size) % x.size, np.nan_to_num(copies), x.shape)
    # Where as much is written as the copies hold, they are not cleared first.
    stale = np.isnan(copies).reshape(-1, *x.shape).any(0) & (grad.size >= x.size)
    return [(total, np.where(stale, np.inf, slack))]


def _resize(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    x = case.call.inputs["x"]
    axes = [_sources(case.call, axis, check, flaws) for axis in range(2, x.ndim)]
    cells = np.ravel_multi_index(np.ix_(*map(np.arange, x.shape[:2]), *axes), x.shape)
    if check == "forward":
        return exactly(x.ravel()[cells])
    assert case.grad_outputs is not None
    return [summed(cells, case.grad_outputs[0], x.shape)]


def _sources(call: Call, axis: int, check: str, flaws: Collection[str]) -> Array:
    (mode, rounding), real = modes(call), np.float32
    side, size, scales = call.inputs["x"].shape[axis], sizes(call)[axis], call.arguments["scales"]
    step = real(side) / real(size) if scales is None else 1 / real(scales[axis])
    is_shifted = mode == "half_pixel" or (mode == "pytorch_half_pixel" and size > 1)
    if mode == "align_corners":
        step = real(side - 1) / real(size - 1) if size > 1 else real(0)
    elif mode == "pytorch_half_pixel" and size == 1 and scales is None:
        step = real(0)
    at = np.arange(size, dtype=real)
    coordinates = at * step + (step * 0.5 - 0.5 if is_shifted else 0)
    if check == "backward" and (
        "fixed-coordinates" in flaws or is_shifted == (rounding != "floor")
    ):
        coordinates = at * step if rounding == "floor" else step * (at + 0.5) - 0.5
    if rounding == "floor":
        cells = np.floor(coordinates)
    elif check == "backward" and "halves-up" in flaws:
        cells = np.floor(coordinates.astype(np.float64) + 0.5)
    elif check == "forward" and "0.499" in flaws:
        cells = np.floor(coordinates + real(0.499))
    else:
        cells = np.ceil(coordinates.astype(np.float64) - 0.5)
    return cells.astype(int).clip(0, side - 1)


EXTREME = FlawModel(
    ["argmax", "argmin"],
    _extreme,
    {
        "integer-bits": "the bits of an int32 are compared as a float32",
        "finite-start": "the search starts from the last finite float32, at index 0",
    },
)

POOL = FlawModel(
    ["max_pool2d"],
    _pool,
    {
        "stops-at-padding": "it reads nothing of a window that starts in the padding",
        "low-start": "the maximum starts from -2**24",
        "every-tie": "each tied cell gets the whole gradient",
        "unshifted": "gradients, of every tie, are written as if no tap lay outside the map",
    },
)

RESIZE = FlawModel(
    ["upsample_nearest"],
    _resize,
    {
        "float32-cells": "coordinates are products in float32, under any other flaw too",
        "0.499": "round_prefer_floor is floor(coordinate + 0.499)",
        "halves-up": "the gradient rounds a half up",
        "fixed-coordinates": "the gradient is asymmetric under floor, and else half_pixel",
    },
)
