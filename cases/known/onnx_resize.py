"""Models of nearest Resize in ONNX Runtime and in ONNX's evaluator."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.case import Case
from diffharness.dtypes import Array
from diffharness.precision import Precision

from .onnx_common import FlawModel, Simulated, exactly


def modes(call: Call) -> tuple[str, str]:
    asked = call.conventions
    return asked.get("coordinates", "half_pixel"), asked.get("rounding", "round_prefer_floor")


def sizes(call: Call) -> list[int]:
    if call.arguments["sizes"] is not None:
        return [int(size) for size in call.arguments["sizes"]]
    pairs = zip(call.inputs["x"].shape, call.arguments["scales"], strict=True)
    return [int(side * float(scale)) for side, scale in pairs]


def _coordinates(call: Call, real: Any) -> Iterator[tuple[int, Array]]:
    """By the formulas of the operator's text, in this type, for each axis with a scale."""
    mode, scales = modes(call)[0], call.arguments["scales"]
    for axis, (side, size) in enumerate(zip(call.inputs["x"].shape, sizes(call), strict=True)):
        scale = real(size) / real(side) if scales is None else real(np.float32(scales[axis]))
        at = np.arange(size).astype(real)
        if scale == 1:
            continue
        if size == 1 and mode in ("align_corners", "pytorch_half_pixel"):
            yield axis, at
        elif mode == "align_corners":
            yield axis, at * (side - 1) / (size - 1)
        elif mode == "asymmetric":
            yield axis, at / scale
        elif mode == "half_pixel_symmetric":
            offset = real(side / 2) * (1 - size / (scale * side))
            yield axis, (offset + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(real)
        else:
            yield axis, (at + 0.5) / scale - 0.5


def _rounded(coordinates: Array, rounding: str) -> Array:
    exact = coordinates.astype(np.float64)
    shifted = exact + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return (np.floor if rounding in ("floor", "round_prefer_ceil") else np.ceil)(shifted).astype(
        int
    )


def _runtime(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    y, rounding = case.call.inputs["x"], modes(case.call)[1]
    if list(y.shape) == sizes(case.call):
        return exactly(y) if "same-shape" in flaws else None
    for axis, coordinates in _coordinates(case.call, np.float32):
        if "snapped-cells" in flaws and "round" in rounding:
            half = np.floor(coordinates) + 0.5
            coordinates = np.where(np.abs(coordinates - half) < 1e-6, half, coordinates)
        y = y.take(_rounded(coordinates, rounding), axis, mode="clip")
    return exactly(y) if {"float32-cells", "snapped-cells"} & set(flaws) else None


def _evaluator(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    x = case.call.inputs["x"]
    y = dtypes.widen(x) if "through-float64" in flaws else dtypes.exact(x)
    for axis, coordinates in _coordinates(case.call, np.float64):
        cells, first = _rounded(coordinates, modes(case.call)[1]), np.ceil(coordinates) - 1
        is_second = cells > first
        if "shifted-pair" in flaws:
            first = np.ceil(coordinates + 1) - 2
        other = y.take(first.astype(int) + ~is_second, axis, mode="clip")
        y = y.take(first.astype(int) + is_second, axis, mode="clip")
        y = y + 0 * other if "weighted" in flaws else y
    if x.dtype.kind in "iu" and "through-float64" in flaws:
        y = y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)
    elif case.dtype in dtypes.FLOATS and "saturated" in flaws:
        y = y.clip(-(largest := Precision.of(case.dtype).largest), largest)
    return exactly(y)


RUNTIME = FlawModel(
    ["upsample_nearest"],
    _runtime,
    {
        "float32-cells": "coordinates are quotients in float32",
        "snapped-cells": "the same, but one within 1e-6 of a half counts as the half",
        "same-shape": "an output of the input's shape is a copy, whatever the scales",
    },
)

EVALUATOR = FlawModel(
    ["upsample_nearest"],
    _evaluator,
    {
        "float64-cells": "coordinates are quotients in float64, under any other flaw too",
        "shifted-pair": "the two neighbours are found from the rounded sum of the coordinate and 1",
        "weighted": "the other neighbour is added with a weight of 0",
        "through-float64": "integers pass through float64",
        "saturated": "an infinity becomes the largest finite value",
    },
)
