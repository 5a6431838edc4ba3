"""The maximum over a bin's samples.

Each sample has a value and a bound. The *candidates* of a bin are the samples that a right
implementation can find to be the largest; the gradient may be shared among them in any way.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from diffharness.bounds import UNDERFLOW, Bounded, Expectation
from diffharness.dtypes import Array
from diffharness.precision import Precision

from .. import subgradient
from ..bounds import COORDINATES, SUMMATION, TERM_ROUNDINGS
from .regions import Chunk, Prepared, Regions

#: A sample is a sum of four terms.
_SAMPLE_ROUNDINGS = 4 + TERM_ROUNDINGS


@dataclass(frozen=True)
class _Samples:
    """Arrays of shape (row, channel, bin y, bin x, sample)."""

    #: -inf for a sample that does not count.
    value: Array
    parts: Mapping[str, Array]
    candidate: Array
    valid: Array


class Maximum:
    def __init__(self, x: Array, precision: Precision, conventions: Mapping[str, str]) -> None:
        self.shape, self._precision = x.shape, precision
        #: The images one below the other: (channel, image and y, x).
        self._x = x.swapaxes(0, 1).reshape(x.shape[1], -1, x.shape[3])
        self._empty_bin = float(conventions["empty_bin"])
        self._skips_invalid = conventions.get("invalid_samples") == "skip"
        self._prepared: Prepared[_Samples] = Prepared(1)

    def forward(self, regions: Regions) -> Bounded:
        shape = (len(regions), self.shape[1], regions.y.bins, regions.x.bins)
        value, empty = np.zeros(shape), True
        parts = {name: np.zeros(shape) for name in (COORDINATES, SUMMATION, UNDERFLOW)}
        for chunk, samples in self._chunks(regions):
            filled = samples.candidate.any(axis=-1)
            value[chunk.rows] = np.where(filled, samples.value.max(axis=-1), self._empty_bin)
            # Two maxima differ by no more than some candidate does.
            for name, part in samples.parts.items():
                parts[name][chunk.rows] = np.where(samples.candidate, part, 0).max(axis=-1)
            empty = empty and not samples.valid.any()
        return Bounded(value, parts, self._precision, empty)

    def backward(self, regions: Regions, grad: Array) -> Expectation:
        bins = np.arange(grad.size).reshape(grad.shape)
        candidates, may_vanish = np.zeros(grad.shape, np.intp), np.zeros(grad.shape, bool)
        links, empty = [], True
        for chunk, samples in self._chunks(regions):
            # A maximum of -inf has no derivative: it may pass its gradient on or drop it.
            undefined = samples.value.max(axis=-1) == -np.inf
            candidates[chunk.rows] = samples.candidate.sum(axis=-1) + undefined
            may_vanish[chunk.rows] = (samples.candidate & ~samples.valid).any(axis=-1) | undefined
            links.append(self._links(chunk, samples, bins[chunk.rows]))
            empty = empty and not samples.valid.any()
        routes = subgradient.Routes(
            subgradient.Links.join(links), candidates.ravel(), may_vanish.ravel()
        )
        return subgradient.expectation(routes, grad.ravel(), self.shape, self._precision, empty)

    def _chunks(self, regions: Regions) -> Iterable[tuple[Chunk, _Samples]]:
        _, channels, _, width = self.shape
        bins_y, bins_x = regions.y.bins, regions.x.bins
        return self._prepared.of(
            regions, lambda y, x: channels * bins_y * y * max(bins_x * x, width), self._samples
        )

    def _samples(self, chunk: Chunk) -> _Samples:
        y, x, precision = chunk.y, chunk.x, self._precision
        valid = _pairs(y.valid, x.valid)
        counts = valid if self._skips_invalid else _pairs(y.present, x.present)
        down = y.cell + (chunk.image * self.shape[2]).reshape(-1, 1, 1, 1)
        top, left = down.min(), x.cell.min()
        window = self._x[:, top : down.max() + 1, left : x.cell.max() + 1]
        cells = (down - top, x.cell - left)
        if y.copies:  # with no product, which would turn an infinity into NaN
            value = _read(window, *cells)
            parts = {UNDERFLOW: precision.flushable(value)}
        else:
            size, flushable = np.abs(window), precision.flushable(window)
            most_y, most_x = y.weight + y.slack, x.weight + x.slack
            value = _interpolate(window, *cells, y.weight, x.weight)
            parts = {
                COORDINATES: _interpolate(size, *cells, y.slack, most_x)
                + _interpolate(size, *cells, y.weight, x.slack),
                SUMMATION: precision.growth(np.array(_SAMPLE_ROUNDINGS))
                * _interpolate(size, *cells, most_y, most_x),
                UNDERFLOW: valid * 3 * _SAMPLE_ROUNDINGS * precision.underflow,
            }
            if flushable.any():
                parts[UNDERFLOW] = parts[UNDERFLOW] + _interpolate(
                    flushable, *cells, most_y, most_x
                )
        value, bound = np.where(counts, value, -np.inf), sum(parts.values())
        candidate = counts & (value + bound >= (value - bound).max(axis=-1, keepdims=True))
        return _Samples(value, parts, candidate, valid)

    def _links(self, chunk: Chunk, samples: _Samples, bins: Array) -> subgradient.Links:
        y, x = chunk.y, chunk.x
        row, channel, p, q, sample = np.nonzero(samples.candidate & samples.valid)
        i, j = np.divmod(sample, x.cell.shape[2])
        weight_y, slack_y, cell_y = (a[row, p, i, :, None] for a in (y.weight, y.slack, y.cell))
        weight_x, slack_x, cell_x = (a[row, q, j, None, :] for a in (x.weight, x.slack, x.cell))
        weight, slack = weight_y * weight_x, slack_y * (weight_x + slack_x) + weight_y * slack_x
        _, channels, height, width = self.shape
        plane = (chunk.image[row] * channels + channel)[:, None, None]
        cell = (plane * height + cell_y) * width + cell_x
        best = np.where(samples.candidate, samples.value, -np.inf).argmax(axis=-1)
        kept = weight + slack > 0
        source = np.nonzero(kept)[0]
        return subgradient.Links(
            bin=bins[row, channel, p, q][source],
            cell=cell[kept],
            weight=weight[kept],
            slack=slack[kept],
            exact=(sample == best[row, channel, p, q])[source],
        )


def _pairs(y: Array, x: Array) -> Array:
    both = y[:, None, :, None, :, None] & x[:, None, None, :, None, :]
    pairs: Array = both.reshape(*both.shape[:4], -1)
    return pairs


def _read(window: Array, cell_y: Array, cell_x: Array) -> Array:
    cells = window[:, cell_y[:, :, None, :, None, 0], cell_x[:, None, :, None, :, 0]]
    return cells.reshape(*cells.shape[:4], -1).swapaxes(0, 1)


def _interpolate(window: Array, cell_y: Array, cell_x: Array, y: Array, x: Array) -> Array:
    strips = np.einsum("rpit,crpitw->rwcpi", y, window[:, cell_y])
    rows = np.arange(len(strips))[:, None, None, None]
    samples: Array = np.einsum("rqjt,rqjtcpi->rcpqij", x, strips[rows, cell_x])
    return samples.reshape(*samples.shape[:4], -1)
