"""The cell that each output of a nearest resize copies, and its reference."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.bounds import Expectation
from diffharness.dtypes import Array
from diffharness.extend import Copied
from diffharness.spec.op import Imprecision

from . import formulas, gradient

COORDINATES = (
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
CONVENTIONS: Mapping[str, Sequence[str]] = {
    "coordinates": COORDINATES,
    "rounding": ROUNDINGS,
    "scale": ("given", "recomputed"),
}

#: A coordinate may be computed in float32 whatever the data's dtype, as ONNX's scales are float32.
#: It is rounded for the scale, its reciprocal, the product, a shift and the rounding's own half;
#: the symmetric shift adds three. Each errs by at most 2**-24 of the largest term.
_ROUNDINGS = 8
_ROUNDOFF = 2.0**-24

_HALF = Fraction(1, 2)


def given(call: Call) -> tuple[str, list[Any]]:
    name = "scales" if call.arguments["sizes"] is None else "sizes"
    return name, list(call.arguments[name])


def resized_axes(call: Call) -> list[bool]:
    name, values = given(call)
    unchanged = call.inputs["x"].shape if name == "sizes" else [1] * len(values)
    return [bool(value != same) for value, same in zip(values, unchanged, strict=True)]


def is_fractional(call: Call) -> bool:
    name, values = given(call)
    units = call.inputs["x"].shape if name == "sizes" else [1] * len(values)
    return any(float(value) % unit for value, unit in zip(values, units, strict=True))


def sizes_of(call: Call) -> tuple[int, ...]:
    if call.arguments["sizes"] is not None:
        return tuple(map(int, call.arguments["sizes"]))
    pairs = zip(call.inputs["x"].shape, call.arguments["scales"], strict=True)
    return tuple(math.floor(side * float(scale)) for side, scale in pairs)


@dataclass(frozen=True)
class Sources:
    """For each output along one axis: the cell by exact arithmetic, and two alternatives."""

    exact: Array
    #: The cell across a boundary that the coordinate is within rounding of.
    near: Array
    #: That, or the cell across a boundary that it lands on and that some formula misses.
    imprecise: Array


def along(call: Call, conventions: Mapping[str, str]) -> list[Sources]:
    sides, sizes, scales = call.inputs["x"].shape, sizes_of(call), call.arguments["scales"]
    if scales is None or conventions["scale"] == "recomputed":
        ratios = list(map(Fraction, sizes, sides))
    else:
        ratios = [Fraction(float(scale)) for scale in scales]
    rules = conventions["coordinates"], conventions["rounding"]
    return [_sources(*each, *rules) for each in zip(sides, sizes, ratios, strict=True)]


@functools.lru_cache(maxsize=64)
def _sources(side: int, size: int, scale: Fraction, coordinates: str, rounding: str) -> Sources:
    step, start = _line(side, size, scale, coordinates)
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    start += Fraction(shift)
    # Now a boundary is an integer, and belongs to the cell below it or to the one above.
    unit = math.lcm(step.denominator, start.denominator)
    positions = np.arange(size).astype(object) * int(step * unit) + int(start * unit)
    whole, rest = (positions // unit).astype(np.int64), positions % unit
    on, fraction = (rest == 0).astype(bool), (rest / unit).astype(np.float64)
    down = rounding in ("floor", "round_prefer_ceil")
    exact = whole + (0 if down else ~on)
    reach = _ROUNDINGS * _ROUNDOFF * (np.abs(whole) + float(step) + 2)
    is_shifted = coordinates == "half_pixel_symmetric"
    reach += _ROUNDINGS * _ROUNDOFF * side * is_shifted
    near = exact + (~on & (1 - fraction <= reach)) - (~on & (fraction <= reach))
    missed = np.zeros(size, bool)
    for coordinate in formulas.coordinates(side, size, scale, coordinates) if on.any() else ():
        for moved in (coordinate + coordinate.dtype.type(shift), coordinate + np.float64(shift)):
            missed |= moved < whole if down else moved > whole
    imprecise = np.where(on & missed, exact + (-1 if down else 1), near)
    return Sources(*(cells.clip(0, side - 1) for cells in (exact, near, imprecise)))


def _line(side: int, size: int, scale: Fraction, coordinates: str) -> tuple[Fraction, Fraction]:
    """Output `i` has the coordinate `i * step + start`."""
    if coordinates == "asymmetric":
        return 1 / scale, Fraction(0)
    if coordinates == "align_corners":
        return Fraction(side - 1, size - 1) if size > 1 else Fraction(0), Fraction(0)
    if coordinates == "pytorch_half_pixel" and size == 1:
        return Fraction(0), Fraction(0)
    start = _HALF / scale - _HALF
    if coordinates == "half_pixel_symmetric":  # what the output's floor cut off goes to both ends
        start += (side - size / scale) / 2
    return 1 / scale, start


class Resized:
    """The reference."""

    def __init__(self, x: Array, sources: Sequence[Sources], imprecise: bool = False) -> None:
        self._x, self._sources, self._values = x, sources, dtypes.exact(x).ravel()
        options = [
            _distinct(each.exact, each.imprecise if imprecise else each.near) for each in sources
        ]
        grids = (np.ravel_multi_index(np.ix_(*o), x.shape) for o in itertools.product(*options))
        #: Along one more axis: the flat cells that an output may copy, the exact one first.
        self._cells = np.stack(list(grids), -1)
        self._possible = np.ones(self._cells.shape, bool)
        for place in range(1, self._cells.shape[-1]):
            repeated = self._cells[..., :place] == self._cells[..., place, None]
            self._possible[..., place] = ~repeated.any(-1)

    def forward(self) -> Sequence[Expectation]:
        choices = list(np.moveaxis(self._values[self._cells], -1, 0))
        return [Copied(choices, dtypes.name_of(self._x.dtype))]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        plain = self._possible.argmax(-1)
        never = np.zeros(plain.shape, bool)
        return [
            gradient.scattered(grad_outputs[0], self._x, self._cells, self._possible, plain, never)
        ]

    def imprecisions(self) -> Iterator[Imprecision]:
        if any((each.imprecise != each.near).any() for each in self._sources):
            cause = "a source cell is computed in floating point, where its coordinate is exact"
            yield Imprecision("source-cell", cause, Resized(self._x, self._sources, imprecise=True))

    def following(self, outputs: Sequence[Array]) -> Resized:
        """Where the output's value tells which cell was copied, only that one."""
        if all((each.imprecise == each.exact).all() for each in self._sources):
            return self
        follower = Resized(self._x, self._sources, imprecise=True)
        dtype, values = dtypes.name_of(self._x.dtype), self._values[follower._cells]
        got = np.broadcast_to(outputs[0][..., None], values.shape)
        seen = follower._possible & (Copied([values], dtype).compare(got).ratio == 0)
        follower._possible = np.where(seen.any(-1, keepdims=True), seen, follower._possible)
        return follower


def _distinct(one: Array, other: Array) -> list[Array]:
    return [one] if (one == other).all() else [one, other]
