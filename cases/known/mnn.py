"""MNN's ArgMax, Pooling and Interp on the CPU, and their gradients. Its RoI ops are in `roi.py`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from diffharness.dtypes import Array

from .parts import resizing
from .parts.model import FlawModel, Run, Simulated, exactly
from .parts.windows import Windows

_POOL_START = np.float32(-(2**24))


def _extreme(run: Run) -> Simulated:
    x, arguments = np.ascontiguousarray(run.x), run.call.arguments
    if ("integer-bits" if x.dtype == np.int32 else "finite-start") not in run.flaws:
        return None
    values, start = x.view(np.float32), np.finfo(np.float32).min
    values = values if run.call.op == "argmax" else -values
    axis, keepdims = int(arguments["axis"] or 0), bool(arguments["keepdims"])
    return exactly(np.fmax(values, start).argmax(axis, keepdims=keepdims))


def _max_pool(run: Run) -> Simulated:
    windows = Windows(run.call, keeps_last=True)
    if run.grad is not None:
        return [_pool_gradient(run, windows, windows.fit(run.grad))]
    if "stops-at-padding" in run.flaws:
        windows.inside = windows.inside & windows.inside[..., :1]
    start = _POOL_START if {"low-start", "stops-at-padding"} & set(run.flaws) else -np.inf
    return exactly(*windows.search(run.x, start, unset=0))


def _pool_gradient(run: Run, windows: Windows, grad: Array) -> tuple[Array, Array]:
    x, is_unshifted = run.x, "unshifted" in run.flaws
    values = windows.read(x)
    y = np.full(grad.shape, _POOL_START if "low-start" in run.flaws else -np.inf)
    for tap in np.moveaxis(values, -1, 0):  # as x86 takes a maximum: the second, beside a NaN
        y = np.where(y > tap, y, tap)
    taken = np.where(windows.inside, values, 0) >= y[..., None]
    if "every-tie" not in run.flaws and not is_unshifted:
        taken &= taken.cumsum(-1) == 1
    top, left = windows.padding if is_unshifted else (0, 0)
    cells = windows.planes[..., None] + (windows.rows + top) * x.shape[3] + windows.columns + left
    cells, terms, inside = (
        np.moveaxis(np.broadcast_to(each, taken.shape), -1, 0)
        for each in (cells, grad[..., None] * taken, windows.inside)
    )
    if not is_unshifted:
        return _summed(cells[inside], terms[inside], x.shape)
    if grad.shape[3] == x.shape[3] * windows.stride[0]:  # such rows are copied as one block
        cells = cells - np.arange(grad.shape[3]) * (windows.stride[1] - 1)
    return _through_copies(cells, terms, x)


def _through_copies(cells: Array, terms: Array, x: Array) -> tuple[Array, Array]:
    """Each tap, along the first axis, writes a copy of x, and past its end into the next tap's."""
    cells = cells + np.arange(len(cells)).reshape(-1, 1, 1, 1, 1) * x.size
    copies = np.full(max(cells.max() + 1, len(cells) * x.size), np.nan)
    copies[cells.ravel()] = terms.ravel()
    copies = copies[: len(cells) * x.size]
    total, slack = _summed(np.arange(copies.size) % x.size, np.nan_to_num(copies), x.shape)
    # Where as much is written as the copies hold, they are not cleared first.
    stale = np.isnan(copies).reshape(-1, *x.shape).any(0) & (terms[0].size >= x.size)
    return total, np.where(stale, np.inf, slack)


def _resize(run: Run) -> Simulated:
    x, axes = run.x, resizing.axes(run.call)
    lines = [*map(np.arange, x.shape[:2]), *(_sources(run, *axis) for axis in axes[2:])]
    cells = resizing.flat_cells(lines, x.shape)
    return exactly(x.ravel()[cells]) if run.grad is None else [_summed(cells, run.grad, x.shape)]


def _sources(run: Run, side: int, size: int, scale: float | None) -> Array:
    (mode, rounding), real = resizing.onnx_modes(run.call), np.float32
    is_floor, is_backward = rounding == "floor", run.grad is not None
    is_shifted = mode == "half_pixel" or (mode == "pytorch_half_pixel" and size > 1)
    step = real(side) / real(size) if scale is None else 1 / real(scale)
    if mode == "align_corners":
        step = real(side - 1) / real(size - 1) if size > 1 else real(0)
    elif mode == "pytorch_half_pixel" and size == 1 and scale is None:
        step = real(0)
    at = np.arange(size, dtype=real)
    coordinates = at * step + (step * 0.5 - 0.5 if is_shifted else 0)
    if is_backward and ("fixed-coordinates" in run.flaws or is_shifted != is_floor):
        coordinates = at * step if is_floor else step * (at + 0.5) - 0.5
    if is_floor:
        return resizing.rounded(coordinates, "floor")
    if not is_backward and "0.499" in run.flaws:
        return resizing.rounded(coordinates + real(0.499), "floor")
    goes_up = is_backward and "halves-up" in run.flaws
    return resizing.rounded(coordinates, "round_prefer_ceil" if goes_up else "round_prefer_floor")


def _summed(cells: Array, terms: Array, shape: Sequence[int]) -> tuple[Array, Array]:
    """The terms added to these flat cells, and how far their order in float32 can move that."""
    total, count, mass = (
        np.bincount(cells.ravel(), each.ravel(), math.prod(shape)).reshape(shape)
        for each in (terms, terms != 0, np.abs(terms))
    )
    return total, np.maximum(count - 1, 0) * float(np.finfo(np.float32).eps) * mass


EXTREME = FlawModel(
    {"argmax": _extreme, "argmin": _extreme},
    {
        "integer-bits": "the bits of an int32 are compared as a float32",
        "finite-start": "the search starts from the last finite float32, at index 0",
    },
)

POOL = FlawModel(
    {"max_pool2d": _max_pool},
    {
        "stops-at-padding": "it reads nothing of a window that starts in the padding",
        "low-start": "the maximum starts from -2**24",
        "every-tie": "each tied cell gets the whole gradient",
        "unshifted": "gradients, of every tie, are written as if no tap lay outside the map",
    },
)

RESIZE = FlawModel(
    {"upsample_nearest": _resize},
    {
        "float32-cells": "coordinates are products in float32, under any other flaw too",
        "0.499": "round_prefer_floor is floor(coordinate + 0.499)",
        "halves-up": "the gradient rounds a half up",
        "fixed-coordinates": "the gradient is asymmetric under floor, and else half_pixel",
    },
)
