"""Models of MaxPool in ONNX Runtime and in ONNX's evaluator."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from diffharness import dtypes
from diffharness.case import Case
from diffharness.dtypes import Array

from .onnx_common import NO_ARRAYS, FlawModel, Simulated, Windows, exactly


def _runtime(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    x, windows = case.call.inputs["x"], Windows(case.call, keeps_last=False)
    if "last-window-kept" in flaws:
        return NO_ARRAYS if Windows(case.call, keeps_last=True).shape != windows.shape else None
    # float16 is computed in float32, whose lowest value becomes -inf again.
    lowest = (np.iinfo if x.dtype.kind in "iu" else np.finfo)(x.dtype).min
    lowest = -np.inf if x.dtype == np.float16 else lowest
    values = windows.values(x)
    values = np.where(windows.inside & (values > lowest), values, lowest)
    y, (row, column) = values.max(-1), windows.cells(values.argmax(-1))
    row, column = (np.where(y > lowest, each, -1) for each in (row, column))
    return exactly(y, _planes(x) + _index(case, row, column))


def _evaluator(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    x, windows = case.call.inputs["x"], Windows(case.call, keeps_last=False)
    if max(*windows.stride, *windows.dilation) > 1:  # the other of its two paths
        if "empty-window" not in flaws:
            return None
        y = np.where(windows.inside.any(-1), np.nan, 0) * np.ones((*x.shape[:2], 1, 1))
        return exactly(y, np.full(y.shape, np.nan))
    is_ceiled = case.call.arguments["ceil_mode"] and any(windows.padding)
    if is_ceiled or len(set(windows.padding)) > 1:
        return NO_ARRAYS if ("padded-twice" if is_ceiled else "pads-order") in flaws else None
    values = np.where(windows.inside, dtypes.widen(windows.values(x)), np.nan)
    y = np.fmax.reduce(values, axis=-1)
    if "padding-wins" not in flaws:
        values = np.where(np.isnan(values), -np.inf, values)
    elif case.dtype != "bfloat16":  # which nan_to_num leaves alone
        lowest = np.fmin.reduce(values, axis=-1, keepdims=True)
        values = np.where(np.isnan(values), lowest, np.nan_to_num(values.astype(x.dtype)))
    width = windows.shape[1] if "output-shape" in flaws else windows.kernel[1]
    down, across = np.divmod(values.argmax(-1), width)
    row, column = windows.starts[0][:, None] + down, windows.starts[1] + across
    index = row * x.shape[3] + column if "row-major" in flaws else _index(case, row, column)
    return exactly(y, index + _planes(x) * ("first-plane" not in flaws))


def _index(case: Case, row: Array, column: Array) -> Array:
    height, width = case.call.inputs["x"].shape[2:]
    by_columns = case.call.conventions.get("index_base") == "tensor_columns"
    return column * height + row if by_columns else row * width + column


def _planes(x: Array) -> Array:
    return np.arange(0, x.size, x[0, 0].size).reshape(*x.shape[:2], 1, 1)


RUNTIME = FlawModel(
    ["max_pool2d"],
    _runtime,
    {
        "last-window-kept": "ceil_mode keeps a window that starts past the map",
        "finite-start": "the maximum starts from the lowest finite value, at row and column -1",
    },
)

EVALUATOR = FlawModel(
    ["max_pool2d"],
    _evaluator,
    {
        "first-plane": "at stride 1, an index lacks its plane's offset",
        "output-shape": "at stride 1, a tap's number is unravelled by the output's shape",
        "padding-wins": "at stride 1, padding and NaN tie with the window's least value",
        "row-major": "at stride 1, storage_order is ignored",
        "pads-order": "at stride 1, pads are read as top, bottom, left, right",
        "padded-twice": "at stride 1, ceil_mode counts the padding twice",
        "empty-window": "a window with no cell gives 0",
    },
)
