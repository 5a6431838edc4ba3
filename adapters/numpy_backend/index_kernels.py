"""The index ops, as plain functions with each op's own signature. Conventions come last."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from diffharness.dtypes import Array

INDEX_BASES = ("plane", "tensor", "window", "tensor_columns")
LAST_WINDOWS = ("dropped", "kept")
COORDINATES = (
    *("asymmetric", "align_corners"),
    *("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"),
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def max_pool2d(
    x: Array,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    index_base: str = "plane",
    last_window: str = "dropped",
) -> tuple[Array, Array]:
    """The first maximum of each window, or its first NaN. A window with no cell has index -1."""
    images, channels, height, width = x.shape
    axes = zip((height, width), _pair(kernel_size), _pair(stride), _pair(padding), _pair(dilation))
    rows, columns = (_taps(*axis, ceil_mode, last_window) for axis in axes)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    y = np.full((images, channels, rows.shape[1], columns.shape[1]), lowest, x.dtype)
    indices = np.full(y.shape, -1, np.int64)
    plane = np.arange(images * channels).reshape(images, channels, 1, 1) * height * width
    for tap, (row, column) in enumerate(itertools.product(rows[:, :, None], columns)):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        value = x[:, :, row.clip(0, height - 1), column.clip(0, width - 1)]
        with np.errstate(invalid="ignore"):
            better = (indices < 0) | (value > y) | (np.isnan(value) & ~np.isnan(y))
        if index_base == "window":
            index: Any = tap
        elif index_base == "tensor_columns":
            index = plane + column * height + row
        else:
            index = row * width + column + (plane if index_base == "tensor" else 0)
        np.copyto(y, value, where=inside & better)
        np.copyto(indices, index, where=inside & better)
    return y, indices


def max_pool2d_backward(
    grad_y: Array,
    x: Array,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    index_base: str = "plane",
    last_window: str = "dropped",
) -> Array:
    _, cells = max_pool2d(
        x, kernel_size, stride, padding, dilation, ceil_mode, "tensor", last_window
    )
    return _scatter(grad_y[cells >= 0], cells[cells >= 0], x)


def _pair(value: Any) -> tuple[int, int]:
    first, second = value if isinstance(value, (tuple, list)) else (value, value)
    return operator.index(first), operator.index(second)


def _taps(
    side: int, kernel: int, stride: int, pad: int, dilation: int, ceil_mode: bool, last_window: str
) -> Array:
    """The cell of each (tap, window) along one axis. Some are off the map."""
    if min(kernel, stride, dilation) < 1:
        raise ValueError("kernel_size, stride and dilation must be positive")
    if not 0 <= pad <= kernel // 2:
        raise ValueError(f"padding must be from 0 to half of kernel_size, not {pad}")
    room = side + 2 * pad - dilation * (kernel - 1) - 1
    count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and last_window == "dropped" and (count - 1) * stride - pad >= side:
        count -= 1
    if count < 1:
        raise ValueError(f"a side of {side} is too small for one window")
    return np.arange(kernel)[:, None] * dilation + np.arange(count) * stride - pad


def argmax(x: Array, axis: Any, keepdims: bool, select_last_index: bool) -> Array:
    return _position(np.maximum, x, axis, keepdims, select_last_index)


def argmin(x: Array, axis: Any, keepdims: bool, select_last_index: bool) -> Array:
    return _position(np.minimum, x, axis, keepdims, select_last_index)


def _position(extreme: np.ufunc, x: Array, axis: Any, keepdims: bool, last: bool) -> Array:
    """Where the extreme of each line is. A NaN is more extreme than any number."""
    if axis is None:
        lines, kept = x.reshape(-1), [1] * x.ndim
    else:
        lines, kept = np.moveaxis(x, operator.index(axis), -1), list(x.shape)
        kept[axis] = 1
    length = lines.shape[-1]
    if length == 0:
        raise ValueError("an empty axis has no extreme")
    with np.errstate(invalid="ignore"):
        hits = (lines == extreme.reduce(lines, axis=-1, keepdims=True)) | np.isnan(lines)
    if last:
        indices = np.where(hits, np.arange(length), -1).max(axis=-1)
    else:
        indices = np.where(hits, np.arange(length), length).min(axis=-1)
    return np.array(indices, np.int64).reshape(kept if keepdims else lines.shape[:-1])


def upsample_nearest(
    x: Array,
    scales: Sequence[Any] | None,
    sizes: Sequence[Any] | None,
    coordinates: str = "asymmetric",
    rounding: str = "floor",
) -> Array:
    cells = [
        _sources(side, size, scale, coordinates, rounding)
        for side, (size, scale) in zip(x.shape, _resized(x.shape, scales, sizes))
    ]
    return x[np.ix_(*cells)]


def upsample_nearest_backward(
    grad_y: Array,
    x: Array,
    scales: Sequence[Any] | None,
    sizes: Sequence[Any] | None,
    coordinates: str = "asymmetric",
    rounding: str = "floor",
) -> Array:
    numbered = np.arange(x.size).reshape(x.shape)
    return _scatter(grad_y, upsample_nearest(numbered, scales, sizes, coordinates, rounding), x)


def _resized(
    shape: Sequence[int], scales: Sequence[Any] | None, sizes: Sequence[Any] | None
) -> list[tuple[int, Fraction]]:
    """The size and the scale of each axis."""
    given = sizes if scales is None else scales
    if given is None or (scales is not None and sizes is not None):
        raise ValueError("give either scales or sizes")
    if len(given) != len(shape):
        raise ValueError(f"x has {len(shape)} axes, but {len(given)} scales or sizes were given")
    if scales is None:
        axes = [(n, Fraction(n, side)) for side, n in zip(shape, map(operator.index, given))]
    else:
        axes = [(math.floor(side * s), Fraction(s)) for side, s in zip(shape, map(float, given))]
    if any(size < 1 for size, _ in axes):
        raise ValueError(f"{given} leaves an axis of {shape} with no cell")
    return axes


def _sources(side: int, size: int, scale: Fraction, coordinates: str, rounding: str) -> Array:
    """The cell that each output reads along one axis, from its coordinate `start + i * step`."""
    half, step = Fraction(1, 2), 1 / scale
    if coordinates == "align_corners":
        start, step = Fraction(0), Fraction(side - 1, max(size - 1, 1))
    elif coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and size == 1):
        start = Fraction(0)
    else:
        start = half * step - half
        if coordinates == "half_pixel_symmetric":
            start += half * (side - size * step)
    start += {"round_prefer_floor": -half, "round_prefer_ceil": half}.get(rounding, 0)
    # Python's integers, since a rounded coordinate can miss a boundary.
    unit = start.denominator * step.denominator
    units = int(start * unit) + np.arange(size, dtype=object) * int(step * unit)
    cells = units // unit if rounding in ("floor", "round_prefer_ceil") else -(-units // unit)
    return cells.astype(np.int64).clip(0, side - 1)


def _scatter(grad_y: Array, cells: Array, x: Array) -> Array:
    """Adds each gradient to its cell of the flattened x. Half types are added in float32."""
    sums = np.zeros(x.size, np.float64 if x.dtype == np.float64 else np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, cells.ravel(), grad_y.astype(sums.dtype).ravel())
        return sums.reshape(x.shape).astype(x.dtype)


def tril(x: Array, k: Any) -> Array:
    return np.where(_diagonals(x) <= operator.index(k), x, np.zeros((), x.dtype))


def triu(x: Array, k: Any) -> Array:
    return np.where(_diagonals(x) >= operator.index(k), x, np.zeros((), x.dtype))


def tril_backward(grad_y: Array, x: Array, k: Any) -> Array:
    return tril(grad_y, k)


def triu_backward(grad_y: Array, x: Array, k: Any) -> Array:
    return triu(grad_y, k)


def _diagonals(x: Array) -> Array:
    """The number of each cell's diagonal, which grows to the right."""
    if x.ndim < 2:
        raise ValueError(f"x must be a matrix or a batch of them, not of shape {x.shape}")
    return np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
