"""The windows of a maximum pool, and its reference."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from diffharness import Call, dtypes
from diffharness.bounds import Expectation
from diffharness.dtypes import Array
from diffharness.extend import Copied, Pointers, Precision

from ..scalars import pair
from . import gradient, winners

SIZES = ("kernel_size", "stride", "padding", "dilation")


@dataclass(frozen=True)
class Line:
    """The windows along one axis."""

    side: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool
    keeps_last: bool

    @staticmethod
    def both(call: Call, conventions: Mapping[str, str]) -> list[Line]:
        sizes = zip(
            call.inputs["x"].shape[2:], *(pair(call.arguments[n]) for n in SIZES), strict=True
        )
        rules = bool(call.arguments["ceil_mode"]), conventions.get("last_window") == "kept"
        return [Line(*each, *rules) for each in sizes]  # type: ignore[call-arg]

    @property
    def room(self) -> int:
        """How far the first window can move within the padded map."""
        return self.side + 2 * self.padding - self.dilation * (self.kernel - 1) - 1

    @property
    def count(self) -> int:
        if not self.ceil_mode:
            return self.room // self.stride + 1
        moves = -(-self.room // self.stride)
        return moves + (self.keeps_last or moves * self.stride - self.padding < self.side)

    @functools.cached_property
    def taps(self) -> Array:
        """The cell of each tap of each window, inside the map or not."""
        starts = np.arange(self.count) * self.stride - self.padding
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    @property
    def inside(self) -> Array:
        return (self.taps >= 0) & (self.taps < self.side)


class Pooled:
    """The reference. Its arrays have the output's axes, and then one for the taps."""

    def __init__(self, call: Call, conventions: Mapping[str, str]) -> None:
        self._x, self._base = call.inputs["x"], conventions["index_base"]
        down, across = Line.both(call, conventions)
        self._rows, self._columns = _grid(down.taps, across.taps)
        self._inside = np.logical_and(*_grid(down.inside, across.inside))
        self._values = self._read()
        self._dtype = dtypes.name_of(self._x.dtype)
        keys = winners.comparable(self._values)
        self._masks = winners.winners(keys, self._inside, self._dtype, conventions["nan"])
        #: Windows with no cell, or with only such as may be skipped.
        self._vacant = ~np.logical_and.reduce([mask.any(-1) for mask in self._masks])
        self._right = np.logical_or.reduce(self._masks) | (self._vacant[..., None] & self._inside)

    def forward(self) -> Sequence[Expectation]:
        values = dtypes.exact(self._values)
        lowest = winners.ends(self._x.dtype)[0]
        picks = [winners.first(mask) for mask in self._masks] + [winners.last(self._right)]
        choices = [np.take_along_axis(values, pick[..., None], -1)[..., 0] for pick in picks]
        if self._vacant.any():
            has_cell = self._inside.any(-1)
            choices = [np.where(has_cell, choice, lowest) for choice in choices]
            finite = -Precision.of(self._dtype).largest if self._dtype in dtypes.FLOATS else lowest
            choices += [np.where(self._vacant, start, choices[0]) for start in (lowest, finite)]
        if self._base == "none":  # on a map of zeros, zeros are the point
            return [Copied(choices, self._dtype, empty=not values.any())]
        names = np.broadcast_to(self._names(self._base), values.shape)
        index = np.take_along_axis(names, picks[0][..., None], -1)[..., 0]
        right = self._right & ~self._vacant[..., None]
        return [Copied(choices, self._dtype), Pointers(index, right, names, empty=not right.any())]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        cells, plain = self._names("tensor"), winners.first(self._masks[0])
        return [
            gradient.scattered(grad_outputs[0], self._x, cells, self._right, plain, self._vacant)
        ]

    def _read(self) -> Array:
        height, width = self._x.shape[2:]
        return self._x[:, :, self._rows.clip(0, height - 1), self._columns.clip(0, width - 1)]

    def _names(self, base: str) -> Array:
        images, channels, height, width = self._x.shape
        if base == "window":
            return np.arange(self._rows.shape[-1])
        if base == "plane":
            return self._rows * width + self._columns
        planes = np.arange(images * channels).reshape(images, channels, 1, 1, 1) * (height * width)
        return planes + (
            self._names("plane") if base == "tensor" else self._columns * height + self._rows
        )


def _grid(down: Array, across: Array) -> list[Array]:
    """(window y, window x, tap), from (window, tap) along each axis."""
    both = np.broadcast_arrays(down[:, None, :, None], across[None, :, None, :])
    return [each.reshape(len(down), len(across), -1) for each in both]
