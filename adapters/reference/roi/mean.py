"""The mean over a bin's samples.

It is linear and separable: y = Wy @ x @ Wx.T for each RoI, and the gradient is the adjoint. The
same products over absolute values give the bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from diffharness.bounds import UNDERFLOW, Bounded
from diffharness.dtypes import Array
from diffharness.precision import Precision

from ..bounds import COORDINATES, SUMMATION, TERM_ROUNDINGS
from .axis import Taps
from .regions import ALL, SMALL_CALL, Chunk, Prepared, Regions

#: Of factors along y, values with their channels last, and factors along x: summed over the pairs
#: of factors.
_Product = Callable[[Array, Array, Array], Array]
_Sums = Iterable[tuple[str, Array]]

_VALUE = "value"

# With weights W, slack E and U = W + E, the value is Wy x Wx, the sum of the absolute terms is
# Uy |x| Ux, and the slack moves the value by at most Ey |x| Ux + Wy |x| Ex. These pick the four
# factors of each axis from W and E.
_FACTORS_Y = np.array([[1.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]])
_FACTORS_X = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 1.0], [0.0, 1.0]])

#: From so many elements on, a map is transposed row by row, which stays in the cache.
_LARGE_ROW = 2**12


class _Matrices(NamedTuple):
    """The taps of one axis, added up for each of `cells`, or else for a whole side."""

    cells: Array | None
    #: (factor, row, bin, cell); the first two factors alone if there is no slack.
    factors: Array
    #: (row, bin, cell)
    terms: Array


def _matrices(taps: Taps, cell: Array, side: int | None, factors: Array) -> _Matrices:
    """Over a whole `side`, or else over the cells that are read."""
    rows, bins = cell.shape[:2]
    read = taps.weight + taps.slack > 0.0
    cells = None
    if side is None:
        low = int(cell.min())
        cell = cell - low
        used = np.zeros(cell.max() + 1, bool)
        used[cell[read]] = True
        used[0] |= not used.any()
        cells, cell = low + np.flatnonzero(used), np.maximum(used.cumsum() - 1, 0)[cell]
        side = len(cells)
    size = rows * bins * side
    index = (np.arange(0, size, side).reshape(rows, bins, 1, 1) + cell).ravel()
    sums = [np.bincount(index, each.ravel(), size) for each in (taps.weight, taps.slack, read)]
    stack = (factors[:2] if taps.copies else factors).dot(sums[:2]).reshape(-1, rows, bins, side)
    stack /= np.maximum(np.add.reduce(taps.present, 2, np.float64, keepdims=True), 1.0)
    return _Matrices(cells, stack, sums[2].reshape(rows, bins, side))


class Mean:
    """The images lie one below the other, with their channels last: (image and y, x, channel)."""

    def __init__(self, x: Array, precision: Precision, position_sensitive: bool) -> None:
        self.shape, self._precision = x.shape, precision
        self._position_sensitive, self._x = position_sensitive, _channels_last(x)
        # A weight of 0 does not keep out the NaN of another image.
        mixes = x.size <= SMALL_CALL and np.count_nonzero(np.isfinite(self._x)) == x.size
        self._prepared: Prepared[tuple[_Matrices, _Matrices]] = Prepared(len(x), mixes)

    def forward(self, regions: Regions) -> Bounded:
        shape = (len(regions), regions.y.bins, regions.x.bins)
        channels = self.shape[1] // (shape[1] * shape[2] if self._position_sensitive else 1)
        product = _gather_by_position if self._position_sensitive else _gather
        total = _Total((*shape, channels))
        for chunk, (y, x) in self._chunks(regions):
            terms = np.add.reduce(y.terms, 2)[:, :, None] * np.add.reduce(x.terms, 2)[:, None]
            window = self._x
            if (cells := self._cells(y, x)) is not None:
                window = window.reshape(-1, self.shape[1]).take(cells, axis=0)
            rows = None if isinstance(chunk.rows, slice) else chunk.rows
            total.add(rows, terms, self._sums(product, y, window, x))
        return self._bounded(total, shape)

    def backward(self, regions: Regions, grad: Array) -> Bounded:
        product = _scatter_by_position if self._position_sensitive else _scatter
        total = _Total((math.prod(self._x.shape[:2]), self.shape[1]))
        grad = grad.transpose(0, 2, 3, 1)
        for chunk, (y, x) in self._chunks(regions):
            terms = np.add.reduce(y.terms, 1).T.dot(np.add.reduce(x.terms, 1))
            sums = self._sums(product, y, np.ascontiguousarray(grad[chunk.rows]), x)
            total.add(self._cells(y, x), terms, sums)
        return self._bounded(total, (self.shape[0], *self.shape[2:]))

    def _chunks(self, regions: Regions) -> Iterable[tuple[Chunk, tuple[_Matrices, _Matrices]]]:
        bins_y, bins_x, image = regions.y.bins, regions.x.bins, self._x.size // self.shape[0]
        height, width = self.shape[2:]

        def kept(y: int, x: int) -> int:
            return bins_y * min(3 * bins_y * y, height) + bins_x * min(3 * bins_x * x, width)

        return self._prepared.of(
            regions, lambda y, x: image + bins_y * y + bins_x * x, self._matrices, kept
        )

    def _matrices(self, chunk: Chunk) -> tuple[_Matrices, _Matrices]:
        height, width = self._x.shape[:2] if chunk.rows is ALL else (None, None)
        down = chunk.y.cell + (chunk.image * self.shape[2]).reshape(-1, 1, 1, 1)
        return (
            _matrices(chunk.y, down, height, _FACTORS_Y),
            _matrices(chunk.x, chunk.x.cell, width, _FACTORS_X),
        )

    def _cells(self, y: _Matrices, x: _Matrices) -> Array | None:
        if y.cells is None or x.cells is None:
            return None
        return y.cells[:, None] * self.shape[3] + x.cells

    def _sums(self, product: _Product, y: _Matrices, values: Array, x: _Matrices) -> _Sums:
        """The value; the sum of the absolute terms; the most that the weights' slack moves the
        value; and the share of denormal inputs. The last two are left out where they are 0.

        Each is made when the last has been used, while its memory is still in the cache.
        """
        yield _VALUE, product(y.factors[:1], values, x.factors[:1])
        size = np.abs(values)
        yield SUMMATION, product(y.factors[1:2], size, x.factors[1:2])
        if len(y.factors) > 2:
            yield COORDINATES, product(y.factors[2:], size, x.factors[2:])
        if np.count_nonzero(size < self._precision.smallest_normal):
            flushable = self._precision.flushable(values)
            if np.count_nonzero(flushable):
                yield UNDERFLOW, product(y.factors[1:2], flushable, x.factors[1:2])

    def _bounded(self, total: _Total, shape: tuple[int, ...]) -> Bounded:
        terms, mass = total.terms[..., None], total[SUMMATION]
        roundings = (terms + TERM_ROUNDINGS) * (terms > 0.0)
        mass *= self._precision.growth(roundings)
        underflow = roundings * (3 * self._precision.underflow) + total.sums.get(UNDERFLOW, 0.0)
        value, *parts = _channels_first([total[_VALUE], total[COORDINATES], mass, underflow], shape)
        named = dict(zip((COORDINATES, SUMMATION, UNDERFLOW), parts, strict=True))
        return Bounded(value, named, self._precision, empty=not np.count_nonzero(terms))


class _Total:
    """The sums of all chunks, and the number of terms in each."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self.terms = shape, np.zeros(shape[:-1])
        self.sums: dict[str, Array] = {}

    def add(self, rows: Array | None, terms: Array, sums: _Sums) -> None:
        """To these rows, of which no two are the same, or else to all."""
        if rows is None:
            self.terms, self.sums = terms, dict(sums)
            return
        self.terms[rows] += terms
        for name, each in sums:
            each += self[name].take(rows, axis=0)
            self[name][rows] = each

    def __getitem__(self, name: str) -> Array:
        if name not in self.sums:
            self.sums[name] = np.zeros(self._shape)
        return self.sums[name]


def _channels_last(x: Array) -> Array:
    images, channels, height, width = x.shape
    moved, rows = x.transpose(0, 2, 3, 1), np.empty((images, height, width, channels))
    with np.errstate(invalid="ignore"):  # a signalling NaN, in an image that no RoI names
        for place in np.ndindex(images, height) if channels * width >= _LARGE_ROW else [()]:
            rows[place] = moved[place]
    return rows.reshape(-1, width, channels)


def _channels_first(arrays: Sequence[Array], shape: tuple[int, ...]) -> Sequence[Array]:
    """Views of large arrays. Small ones are copied: NumPy starts faster on contiguous ones."""
    views = [each.reshape(*shape, each.shape[-1]).transpose(0, 3, 1, 2) for each in arrays]
    if views[0].size > SMALL_CALL:
        return views
    copies = np.empty((len(views), *views[0].shape))
    for number, view in enumerate(views):
        copies[number] = view
    return list(copies)


def _gather(y: Array, window: Array, x: Array) -> Array:
    height, width, channels = window.shape
    strips = y.reshape(-1, height).dot(window.reshape(height, -1))
    return _summed(x[:, :, None] @ strips.reshape(*y.shape[:3], width, channels))


def _scatter(y: Array, grad: Array, x: Array) -> Array:
    strips, down = x.swapaxes(2, 3)[:, :, None] @ grad, y.reshape(-1, y.shape[3])
    window: Array = down.T @ strips.reshape(len(down), -1)
    return window.reshape(-1, *strips.shape[3:])


def _gather_by_position(y: Array, window: Array, x: Array) -> Array:
    (factors, rows, bins_y, height), (_, _, bins_x, width) = y.shape, x.shape
    planes = window.reshape(height, width, -1, bins_y, bins_x).transpose(3, 0, 4, 2, 1)
    down = y.transpose(2, 0, 1, 3).reshape(bins_y, -1, height)
    strips = down @ planes.reshape(bins_y, height, -1)
    strips = strips.reshape(bins_y, factors, rows, bins_x, -1, width)
    return _summed((strips @ x[..., None])[..., 0].transpose(1, 2, 0, 3, 4))


def _scatter_by_position(y: Array, grad: Array, x: Array) -> Array:
    (factors, rows, bins_y, height), (_, _, bins_x, width) = y.shape, x.shape
    strips = grad.swapaxes(0, 1)[:, None, ..., None] * x[:, :, :, None]
    down = y.reshape(-1, bins_y, height).transpose(1, 2, 0)
    planes = down @ strips.reshape(bins_y, factors * rows, -1)
    planes = planes.reshape(bins_y, height, bins_x, -1, width)
    return planes.transpose(1, 4, 3, 0, 2).reshape(height, width, -1)


def _summed(products: Array) -> Array:
    return products[0] if len(products) == 1 else products[0] + products[1]
