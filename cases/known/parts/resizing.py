"""The axes of an `upsample_nearest` call, and the cells that coordinates pick."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from diffharness import Call
from diffharness.dtypes import Array


class Axis(NamedTuple):
    side: int
    size: int
    #: None if the call gives sizes.
    scale: float | None = None

    def exact_cells(self, centred: bool) -> Array:
        """The floor of each output's start, or of its centre, over the scale."""
        scale = Fraction(self.size, self.side) if self.scale is None else Fraction(self.scale)
        halves = 2 * np.arange(self.size).astype(object) + centred
        return (halves * scale.denominator // (2 * scale.numerator)).astype(np.intp)


def axes(call: Call) -> list[Axis]:
    sides, scales, sizes = call.inputs["x"].shape, call.arguments["scales"], call.arguments["sizes"]
    if scales is None:
        return [Axis(side, int(size)) for side, size in zip(sides, sizes, strict=True)]
    pairs = zip(sides, map(float, scales), strict=True)
    return [Axis(side, math.floor(side * scale), scale) for side, scale in pairs]


def flat_cells(lines: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The flat source of each output, from those along each axis. They are clipped to the map."""
    return np.asarray(np.ravel_multi_index(np.ix_(*lines), shape, mode="clip"))


def onnx_modes(call: Call) -> tuple[str, str]:
    """Its coordinates and rounding, on a backend that has ONNX's defaults."""
    asked = call.conventions
    return asked.get("coordinates", "half_pixel"), asked.get("rounding", "round_prefer_floor")


def onnx_coordinates(call: Call, real: Any) -> Iterator[tuple[int, Array]]:
    """By the formulas of Resize's text, in this type, for each axis whose scale is not 1."""
    mode = onnx_modes(call)[0]
    for axis, (side, size, given) in enumerate(axes(call)):
        scale = real(size) / real(side) if given is None else real(np.float32(given))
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


def rounded(coordinates: Array, rounding: str) -> Array:
    """The cells of floats, or of fractions."""
    exact = coordinates if coordinates.dtype == object else coordinates.astype(np.float64)
    doubled = 2 * exact + {"round_prefer_floor": -1, "round_prefer_ceil": 1}.get(rounding, 0)
    goes_down = rounding in ("floor", "round_prefer_ceil")
    return (np.floor if goes_down else np.ceil)(doubled / 2).astype(np.intp)
