"""The geometry of the pool ops: corners rounded to cells, and bins of whole cells."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diffharness.dtypes import Array
from diffharness.precision import Precision

from .axis import Taps, branch, is_exact

#: Each precision in which an edge may be computed, and one that holds a product in it.
_PRECISIONS: list[tuple[Any, Any]] = [(np.float32, np.float64), (np.float64, np.longdouble)]


class PoolAxis:
    """Bin p covers the cells from floor(p * length / bins) up to ceil((p + 1) * length / bins)."""

    lapse = (
        "bin-edge",
        "a bin edge was computed in floating point, where exact arithmetic lands on an integer",
    )

    def __init__(
        self,
        corners: Array,
        scale: float,
        side: int,
        bins: int,
        precision: Precision,
        conventions: Mapping[str, str],
    ) -> None:
        self.bins, self._side = bins, side
        scaled = corners * scale
        # The scale, the product, and the half that some implementations add before truncating.
        error = 3 * precision.roundoff * (np.abs(scaled) + 1)
        error[is_exact(corners[..., None], scale, 1, precision)] = 0
        rounded = scaled + error * np.array([0, -1, 1])[:, None, None]
        if conventions["rounding"] == "half_even":
            rounded = np.rint(rounded)
        else:
            rounded = np.trunc(rounded + np.copysign(0.5, rounded))

        rows, start = branch(*rounded[:, :, 0])
        again, end = branch(*rounded[:, rows, 1])
        self.roi, start = rows[again], start[again]
        length = np.maximum(end - start + (conventions["box_end"] == "inclusive"), 1)
        self._start, self._length = start[:, None], length[:, None]
        edges = np.arange(bins + 1) * self._length
        self._floor, self._ceil = self._start + edges // bins, self._start - (-edges // bins)
        self._place(self._floor, self._ceil)

    def _place(self, floor: Array, ceil: Array) -> None:
        self._first = np.clip(floor[:, :-1], 0, self._side)
        self._stop = np.clip(ceil[:, 1:], 0, self._side)
        self.samples = (self._stop - self._first).max(axis=1)
        self.low, self.high = self._first[:, 0], self._stop[:, -1]

    def taps(self, options: Array) -> Taps:
        first, stop = self._first[options, :, None], self._stop[options, :, None]
        cell = first + np.arange(self.samples[options].max(initial=1))
        present = cell < stop
        cell = np.minimum(np.where(present, cell, first), self._side - 1)[..., None]
        return Taps(cell, present[..., None] * 1.0, np.zeros(cell.shape), present, present)

    def outline(self, option: int) -> tuple[Array, Array]:
        return np.stack([self._floor[option, :-1], self._ceil[option, 1:]], axis=1), np.zeros(0)

    def lapses(self) -> Iterator[PoolAxis]:
        reach = np.abs(self._start).max(initial=0) + self._length.max(initial=0)
        if self.bins & (self.bins - 1) == 0 and reach * self.bins < 2**24:
            return  # a division by a power of two rounds in no formula
        whole = self._floor == self._ceil
        for origin, starts, ends in self._rounded_edges():
            lapsed = copy.copy(self)
            lapsed._place(
                np.where(whole, origin + np.floor(starts).astype(np.intp), self._floor),
                np.where(whole, origin + np.ceil(ends).astype(np.intp), self._ceil),
            )
            yield lapsed

    def _rounded_edges(self) -> Iterator[tuple[Array | int, Array, Array]]:
        """For each floating-point formula: an origin, and the edges as bins start and end."""
        for (kind, wider), shifted in itertools.product(_PRECISIONS, (False, True)):
            index, bins = np.arange(self.bins + 1, dtype=kind), kind(self.bins)
            start, length = (self._start * shifted).astype(kind), self._length.astype(kind)
            origin, size = self._start * (not shifted), length / bins
            for left, right in (
                (index, size),
                (index, length * (1 / bins)),
                (index * length, 1 / bins),
                (index / bins, length),
                (index * (1 / bins), length),
            ):
                edges = left * right + start
                yield origin, edges, edges
                if shifted:
                    fused = (left.astype(wider) * right + start).astype(kind)
                    yield origin, fused, fused
            edges = index * size + start
            linspace = np.where(index == bins, start + length, edges)
            running = np.cumsum(np.where(index == 0, start, size), axis=1)
            yield origin, linspace, linspace
            yield origin, running, running
            yield origin, edges, np.roll(edges, 1, axis=1) + size  # an end as its start plus a bin

    def choices(self) -> bytes:
        return self._first.tobytes() + self._stop.tobytes()
