"""Models of Paddle's and OpenVINO's kernels for the index ops, flaw by flaw.

Each reproduces a faulty result exactly, and is never used to judge a result right.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from diffharness import Call, dtypes, registry, shapes
from diffharness.case import Case
from diffharness.dtypes import Array

Results = Sequence[tuple[Array, Array]] | None


class PaddleModel:
    flaws: Mapping[str, str] = {
        "unbeaten-start": "a window's maximum starts from the lowest float32, with the index -1",
        "finite-start": "a search starts from the last finite number, with the index 0",
        "vacant-index": "the backward pass adds at the index -1 of a window without a cell",
        "float-cells": "a source cell is the floor of a product in float32",
        "half-sums": "the gradients of a cell's copies are added in the half type",
    }

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> Results:
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        if case.call.op == "max_pool2d":
            return self._pool(case.call, grad, flaws)
        if case.call.op == "upsample_nearest":
            return _exactly(self._resize(case.call, grad, flaws))
        if case.call.op in ("argmax", "argmin") and "finite-start" in flaws:
            return _exactly(self._search(case.call)) if case.dtype in dtypes.FLOATS else None
        return None

    def _search(self, call: Call) -> Array:
        x, axis = call.inputs["x"], call.arguments["axis"]
        values = x if call.op == "argmax" else -x
        values = np.where(values > np.finfo(x.dtype).min, values, -np.inf)
        axis = None if axis is None else int(axis)
        return np.asarray(np.argmax(values, axis, keepdims=bool(call.arguments["keepdims"])))

    def _pool(self, call: Call, grad: Array | None, flaws: Collection[str]) -> Results:
        x, start = call.inputs["x"], np.finfo(np.float32).min
        if not {"unbeaten-start", "vacant-index"} & set(flaws):
            return None
        y, index = _scan(call, start, keeps_last=True, unset=-1)
        if "unbeaten-start" not in flaws:  # only windows without a cell may be the cause
            plain = _scan(call, start, keeps_last=True, unset=-1, x=np.zeros_like(x))[1]
            if not (plain < 0).any():
                return None
        if grad is None:
            return _exactly(y, index)
        upstream = _fitted(call, grad)
        if ((index[0, 0] < 0) & (upstream[0, 0] != 0)).any():
            return []  # a write before the array, and so no result
        planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1) * x[0, 0].size
        return _exactly(_scatter(upstream, planes + index, x.shape, x.dtype))

    def _resize(self, call: Call, grad: Array | None, flaws: Collection[str]) -> Array:
        x, lines = call.inputs["x"], []
        for side, size, scale in _axes(call, call.conventions.get("scale") == "recomputed"):
            if "float-cells" in flaws:
                one, other = np.float32(side), np.float32(size)
                step = one / other if scale is None else np.float32(1 / float(np.float32(scale)))
                lines.append((np.arange(size, dtype=np.float32) * step).astype(np.intp))
            else:
                ratio = Fraction(size, side) if scale is None else Fraction(scale)
                lines.append(np.arange(size, dtype=object) * ratio.denominator // ratio.numerator)
        cells = _cells(lines, x.shape)
        if grad is None:
            return x.ravel()[cells]
        in_halves = "half-sums" in flaws or x.dtype.name not in dtypes.HALVES
        sums = _scatter(grad, cells, x.shape, x.dtype if in_halves else np.dtype(np.float32))
        return sums.astype(x.dtype)


class OpenvinoModel:
    flaws: Mapping[str, str] = {
        "unbeaten-start": "a maximum starts from the lowest finite value, with the index 0",
        "wrapped-start": "that value is int32's for int16 too, and is cut to 16 bits",
        "nan-restarts": "a minimum gives way to a NaN, and a NaN to whatever follows it",
        "float-cells": "a source coordinate is a quotient in float32",
        "copied": "an axis that keeps its size is copied, whatever its scale",
        "through-float32": "int32 values are copied through float32",
    }

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> Results:
        call, start = case.call, "wrapped-start" if case.dtype == "int16" else "unbeaten-start"
        if call.op == "max_pool2d" and start in flaws:
            return _exactly(*self._pool(call))
        if call.op == "argmin" and "nan-restarts" in flaws:
            return _exactly(self._argmin(call))
        return _exactly(self._resize(call, flaws)) if call.op == "upsample_nearest" else None

    def _pool(self, call: Call) -> tuple[Array, Array]:
        x = call.inputs["x"]
        if x.dtype.name in dtypes.FLOATS:
            start: Any = np.finfo(np.float32).min
            x = x.astype(np.float32)
        else:  # 16 bits are widened to 32
            x = x.astype(np.int32) if x.itemsize == 2 else x
            start = np.iinfo(x.dtype).min
        keeps_last = call.conventions.get("last_window") != "dropped"
        y, index = _scan(call, start, keeps_last=keeps_last, unset=0, x=x)
        if call.conventions.get("index_base") != "plane":
            index += np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1) * x[0, 0].size
        if call.inputs["x"].dtype.name in dtypes.HALVES:
            lowest = -65504 if call.inputs["x"].dtype == np.float16 else -(2 - 2**-7) * 2.0**127
            y = np.maximum(y, np.float32(lowest))
        return y.astype(call.inputs["x"].dtype), index

    def _argmin(self, call: Call) -> Array:
        axis = int(call.arguments["axis"])
        rows = np.moveaxis(dtypes.widen(call.inputs["x"]), axis, -1)
        place = np.arange(rows.shape[-1])
        last_nan = np.where(np.isnan(rows), place, -1).max(axis=-1, keepdims=True)
        after = place >= np.minimum(last_nan + 1, place[-1])
        least = np.where(after, rows, np.inf).min(axis=-1, keepdims=True)
        index = (after & ~(rows > least)).argmax(axis=-1)
        return np.expand_dims(index, axis) if call.arguments["keepdims"] else np.asarray(index)

    def _resize(self, call: Call, flaws: Collection[str]) -> Array:
        x = call.inputs["x"]
        coordinates = call.conventions.get("coordinates", "half_pixel")
        rounding = call.conventions.get("rounding", "round_prefer_floor")
        lines = []
        for side, size, scale in _axes(call):
            if side == size and "copied" in flaws:
                lines.append(np.arange(size))
                continue
            number: Any = np.float32 if "float-cells" in flaws else Fraction
            half, at = number(0.5), np.array([number(each) for each in range(size)])
            ratio = number(size) / number(side) if scale is None else number(scale)
            if coordinates == "asymmetric":
                source = at / ratio
            elif size == 1 and coordinates != "half_pixel":
                source = at
            elif coordinates == "align_corners":
                source = at * (number(side - 1) / number(size - 1))
            else:
                source = (at + half) / ratio - half
            lines.append(np.array([_ROUNDINGS[rounding](_fraction(each)) for each in source]))
        y = x.ravel()[_cells(lines, x.shape)]
        if x.dtype == np.int32 and "through-float32" in flaws:
            return np.minimum(y.astype(np.float32), np.float32(2**31 - 128)).astype(np.int32)
        return y


PADDLE = PaddleModel()
OPENVINO = OpenvinoModel()

_ROUNDINGS: Mapping[str, Any] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda value: math.ceil(value - Fraction(1, 2)),
    "round_prefer_ceil": lambda value: math.floor(value + Fraction(1, 2)),
}


def _fraction(value: Any) -> Fraction:
    return value if isinstance(value, Fraction) else Fraction(float(value))


def _exactly(*arrays: Array) -> Results:
    return [(np.asarray(array), np.zeros(np.shape(array))) for array in arrays]


def _fitted(call: Call, grad: Array) -> Array:
    case = Case("", call, call.inputs["x"].dtype.name, [grad])
    fitted = shapes.fitted(registry.op(call.op), case, {"last_window": "kept"}).grad_outputs
    assert fitted is not None
    return fitted[0]


def _scan(
    call: Call, start: Any, *, keeps_last: bool, unset: int, x: Array | None = None
) -> tuple[Array, Array]:
    """Each window's first cell that is larger than all before it and than `start`, and its index
    in the plane."""
    x = call.inputs["x"] if x is None else x
    names = ("kernel_size", "stride", "padding", "dilation")
    sizes = [np.broadcast_to(np.array(call.arguments[name], np.int64), 2) for name in names]
    taps = []
    for side, kernel, stride, padding, dilation in zip(x.shape[2:], *sizes, strict=True):
        room = side + 2 * padding - dilation * (kernel - 1) - 1
        moves = -(-room // stride) if call.arguments["ceil_mode"] else room // stride
        dropped = call.arguments["ceil_mode"] and moves * stride - padding >= side
        starts = np.arange(moves + (keeps_last or not dropped)) * stride - padding
        taps.append(np.arange(kernel)[:, None] * dilation + starts)
    height, width = x.shape[2:]
    y = np.full((*x.shape[:2], taps[0].shape[1], taps[1].shape[1]), start, x.dtype)
    index = np.full(y.shape, unset)
    for rows in taps[0][..., None]:
        for columns in taps[1]:
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            cells = x[:, :, rows.clip(0, height - 1), columns.clip(0, width - 1)]
            wins = inside & (cells > y)
            y, index = np.where(wins, cells, y), np.where(wins, rows * width + columns, index)
    return y, index


def _axes(call: Call, recomputed: bool = False) -> list[tuple[int, int, float | None]]:
    """The side, the size and, if coordinates go by it, the given scale of each axis."""
    sides, scales, sizes = call.inputs["x"].shape, call.arguments["scales"], call.arguments["sizes"]
    if scales is None:
        return [(side, int(size), None) for side, size in zip(sides, sizes, strict=True)]
    return [
        (side, math.floor(side * float(scale)), None if recomputed else float(scale))
        for side, scale in zip(sides, scales, strict=True)
    ]


def _cells(lines: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The flat index of each output's source."""
    grid = np.ix_(*(line.astype(np.intp) for line in lines))
    return np.asarray(np.ravel_multi_index(grid, shape, mode="clip"))


def _scatter(grad: Array, cells: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Added in the order of the outputs, with a rounding after each."""
    sums = np.zeros(math.prod(shape), dtype)
    np.add.at(sums, cells.ravel(), grad.astype(dtype).ravel())
    return sums.reshape(shape)
