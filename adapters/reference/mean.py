"""The mean over a bin's samples.

It is linear and separable: y = Wy @ x @ Wx.T for each RoI, and the gradient is the adjoint. The
same products over absolute values give the bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from diffharness.dtypes import Array
from diffharness.expect import UNDERFLOW, Bounded
from diffharness.precision import Precision

from .axis import Taps
from .regions import COORDINATES, SUMMATION, TERM_ROUNDINGS, Chunk, Prepared, Regions

Product = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class _Matrices:
    """The taps of one axis added up per cell of a window: arrays of shape (row, bin, cell)."""

    window: slice
    weight: Array
    slack: Array
    terms: Array

    @staticmethod
    def of(taps: Taps) -> _Matrices:
        rows, bins = taps.cell.shape[:2]
        low, high = int(taps.cell.min()), int(taps.cell.max()) + 1
        origin = np.arange(rows * bins).reshape(rows, bins, 1, 1) * (high - low) - low
        index = (origin + taps.cell).ravel()

        def add(values: Array) -> Array:
            sums = np.bincount(index, values.ravel(), rows * bins * (high - low))
            return sums.reshape(rows, bins, -1)

        count = np.maximum(taps.present.sum(axis=2, keepdims=True), 1)
        terms = add(taps.weight + taps.slack > 0)
        return _Matrices(slice(low, high), add(taps.weight) / count, add(taps.slack) / count, terms)


class Mean:
    def __init__(self, x: Array, precision: Precision, position_sensitive: bool) -> None:
        self.x, self._precision, self._position_sensitive = x, precision, position_sensitive
        self._matrices: Prepared[tuple[_Matrices, _Matrices]] = Prepared()

    def forward(self, regions: Regions) -> Bounded:
        bins = (regions.y.bins, regions.x.bins)
        channels = self.x.shape[1] // (bins[0] * bins[1] if self._position_sensitive else 1)
        sums = np.zeros((4, len(regions), channels, *bins))
        terms = np.zeros((len(regions), 1, *bins))
        product = _gather_by_position if self._position_sensitive else _gather
        for chunk, y, x in self._chunks(regions):
            window = self.x[chunk.image, :, y.window, x.window]
            sums[:, chunk.rows] = self._sums(product, y, window, x)
            terms[chunk.rows, 0] = y.terms.sum(axis=2)[:, :, None] * x.terms.sum(axis=2)[:, None]
        return self._bounded(sums, terms)

    def backward(self, regions: Regions, grad: Array) -> Bounded:
        sums = np.zeros((4, *self.x.shape))
        terms = np.zeros((len(self.x), 1, *self.x.shape[2:]))
        product = _scatter_by_position if self._position_sensitive else _scatter
        for chunk, y, x in self._chunks(regions):
            sums[:, chunk.image, :, y.window, x.window] += self._sums(
                product, y, grad[chunk.rows], x
            )
            terms[chunk.image, 0, y.window, x.window] += y.terms.sum(axis=1).T @ x.terms.sum(axis=1)
        return self._bounded(sums, terms)

    def _chunks(self, regions: Regions) -> Iterator[tuple[Chunk, _Matrices, _Matrices]]:
        bins_y, bins_x = regions.y.bins, regions.x.bins
        prepared = self._matrices.of(
            regions,
            lambda y, x: self.x[0].size + bins_y * y + bins_x * x,
            lambda chunk: (_Matrices.of(chunk.y), _Matrices.of(chunk.x)),
        )
        return ((chunk, y, x) for chunk, (y, x) in prepared)

    def _sums(self, product: Product, y: _Matrices, values: Array, x: _Matrices) -> Array:
        """The value; the most that the weights' slack moves it; the sum of the absolute terms;
        and the share of denormal inputs."""
        size, flushable = np.abs(values), self._precision.flushable(values)
        most_y, most_x = y.weight + y.slack, x.weight + x.slack
        value = product(y.weight, values, x.weight)
        sums = np.zeros((4, *value.shape))
        sums[0] = value
        if y.slack.any():
            sums[1] = product(y.slack, size, most_x) + product(y.weight, size, x.slack)
        sums[2] = product(most_y, size, most_x)
        if flushable.any():
            sums[3] = product(most_y, flushable, most_x)
        return sums

    def _bounded(self, sums: Array, terms: Array) -> Bounded:
        value, drift, mass, flushable = sums
        roundings = np.where(terms > 0, terms + TERM_ROUNDINGS, 0)
        parts = {
            COORDINATES: drift,
            SUMMATION: self._precision.growth(roundings) * mass,
            UNDERFLOW: flushable + 3 * roundings * self._precision.underflow,
        }
        return Bounded(value, parts, self._precision, empty=not terms.any())


def _gather(y: Array, window: Array, x: Array) -> Array:
    rows, bins, height = y.shape
    strips = (y.reshape(-1, height) @ window).reshape(len(window), rows, bins, -1)
    return np.swapaxes(strips @ x.swapaxes(1, 2), 0, 1)


def _scatter(y: Array, grad: Array, x: Array) -> Array:
    strips = (grad.swapaxes(0, 1) @ x).reshape(grad.shape[1], -1, x.shape[2])
    window: Array = y.reshape(-1, y.shape[2]).T @ strips
    return window


def _gather_by_position(y: Array, window: Array, x: Array) -> Array:
    planes = window.reshape(-1, y.shape[1], x.shape[1], *window.shape[1:])
    strips = y.swapaxes(0, 1)[:, None] @ planes
    output: Array = np.einsum("cpqrw,rqw->rcpq", strips, x)
    return output


def _scatter_by_position(y: Array, grad: Array, x: Array) -> Array:
    planes: Array = y.transpose(1, 2, 0)[:, None] @ np.einsum("rcpq,rqw->cpqrw", grad, x)
    return planes.reshape(-1, *planes.shape[3:])
