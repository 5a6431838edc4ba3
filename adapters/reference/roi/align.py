"""The geometry of the align ops: evenly spaced samples, interpolated between cells."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np

from diffharness.dtypes import Array
from diffharness.precision import Precision, Unbounded

from .axis import Taps, branch, in_doubt, is_exact

#: The exact answer to a question of rounding, the lowest and the highest.
_WAYS = np.array([[0.0], [-1.0], [1.0]])
_NEIGHBOURS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])


class AlignAxis:
    """Sample k of a RoI is at start + (k + 1/2) * step; those in [first, stop) are valid."""

    imprecision = (
        "sample-count",
        "the samples of a bin were counted with a rounded reciprocal, where the exact quotient "
        "is an integer",
    )

    def __init__(
        self,
        corners: Array,
        scale: float,
        side: int,
        bins: int,
        precision: Precision,
        ratio: int,
        aligned: bool,
    ) -> None:
        self.bins, self._side, self._adaptive = bins, side, ratio <= 0
        self._corners, self._scale, self._precision = corners, scale, precision
        scaled = corners * scale
        low, high = scaled[:, 0], scaled[:, 1]
        shortest = 0.0 if aligned else 1.0
        distance = high - low
        self._start = low - 0.5 if aligned else low
        self._length = np.maximum(distance, shortest)
        self._reach = reach = np.maximum(np.abs(low), np.abs(high)) + 1.0

        # How far a right implementation's sample can be from ours. Roundings at the size of the
        # coordinates: the scale, the product, the shift, a midpoint, two additions. At the size of
        # the box: three for its length, two for each division (as a reciprocal), one product.
        # Normalising to [-1, 1] and back costs two at the size of the map, and the weight two at 1.
        roundings = 6.0 * reach + 8.0 * self._length + (2.0 * side + 2.0)
        self._direct_drift = precision.roundoff * roundings
        self._neighbours = _NEIGHBOURS if precision.is_half else _NEIGHBOURS[1:-1]
        if precision.is_half and self._direct_drift.max(initial=0) > 1.25:  # 1.5 with stepping
            raise Unbounded(f"in {precision.dtype} a sample can be more than a cell off")

        if not self._adaptive:
            self._place(np.arange(len(corners)), ratio)
            return

        def counts(error: Array) -> Array:
            return np.ceil(np.maximum(distance + _WAYS * error, shortest) / bins)

        # Three roundings in each end, and three more in the length; two in the division.
        error = precision.roundoff * (6.0 * reach + 5.0 * distance)
        self._counts = counts(error)
        if in_doubt(self._counts):
            self._counts = counts(error * ~is_exact(corners, scale, 1, precision))
        self._place(*branch(*self._counts))

    def _place(self, roi: Array, samples: Array | int) -> None:
        """Branches on the samples that rounding can move across an edge of the map."""
        start, length, divisor = self._start[roi], self._length[roi], np.maximum(samples, 1.0)
        # Stepping from bin to bin, and from sample to sample, rounds once more at each step. Past a
        # quarter of a cell that is no longer a right way to find a sample.
        steps = divisor + (self.bins - 2.0)
        stepping = np.minimum(self._precision.roundoff * steps * self._reach[roi], 0.25)
        drift = self._direct_drift[roi] + stepping

        #: For each option: the samples of a bin, first, stop, start, step and drift.
        self._columns = columns = np.zeros((6, len(roi)))
        columns[0], columns[2], columns[3], columns[5] = samples, self.bins * samples, start, drift
        np.divide(length, np.maximum(columns[2], 1.0), out=columns[4])
        self._all_valid = not np.count_nonzero(
            (start - drift <= -1.0) | (start + length + drift >= self._side)
        )
        if not self._all_valid:
            first, stop = self._valid(drift)
            if in_doubt(first) or in_doubt(stop):
                total = columns[2].astype(np.intp)
                dyadic = ((total & (total - 1)) == 0) & is_exact(
                    self._corners[roi], self._scale, 2 * np.maximum(total, 1), self._precision
                )
                first, stop = self._valid(drift * ~dyadic)
            rows, first = branch(*first)
            again, stop = branch(*stop[:, rows])
            roi, self._columns = roi[rows[again]], columns[:, rows[again]]
            self._columns[1:3] = first[again], stop
        self.roi, self.samples = roi, self._columns[0].astype(np.intp)

    def _valid(self, doubt: Array) -> tuple[Array, Array]:
        """How many samples lie before -1, and how many up to the side, in each of `_WAYS`."""
        _, _, total, start, step, _ = self._columns
        gap = (np.array([-1.0, self._side])[:, None, None] + _WAYS * doubt) - start
        with np.errstate(all="ignore"):
            index = gap / step - 0.5
        # With a step of 0 the index is infinite, or NaN for samples that are all on the edge.
        first = np.minimum(np.fmax(np.ceil(index[0]), 0.0), total)
        return first, np.maximum(np.fmin(np.floor(index[1]) + 1.0, total), 0.0)

    def extent(self) -> tuple[Array, Array]:
        start, end = self._start[self.roi], (self._start + self._length)[self.roi]
        beside = self._neighbours[-1]
        low = np.clip(np.floor(start) - beside, 0, max(self._side - 1 - beside, 0))
        high = np.minimum(np.maximum(np.ceil(end), 0) + 1 + beside, self._side)
        return low.astype(np.intp), high.astype(np.intp)

    def taps(self, options: Array | slice) -> Taps:
        samples, first, stop, start, step, drift = self._columns[:, options, None, None, None]
        counts = self.samples[options].tolist()
        within = np.arange(float(max([1, *counts])))[:, None]
        index = np.arange(float(self.bins))[:, None, None] * samples + within
        position = start + (index + 0.5) * step
        valid = present = np.less(within, samples, out=np.empty(index.shape, bool))
        if min(counts, default=0) < len(within):
            position = np.where(present, position, start)
        if not self._all_valid:
            valid = present & (index >= first) & (index < stop)
        last = self._side - 1.0
        position = np.minimum(np.maximum(position, 0.0), last)

        # A cell's weight is the hat max(0, 1 - distance), whose slope is at most 1: a sample that
        # drifts changes it by no more than the drift, and only within 1 + drift of the cell.
        near = np.rint(position) + self._neighbours
        distance = np.abs(position - near)
        cell = np.minimum(np.maximum(near, 0.0), last)
        read = valid & (cell == near) & (distance < 1.0 + drift)
        weight = np.maximum(1.0 - distance, 0.0) * read
        return Taps(cell.astype(np.intp), weight, drift * read, present[..., 0], valid[..., 0])

    def outline(self, option: int) -> tuple[Array, Array]:
        roi = self.roi[option]
        start, total = self._start[roi] + 0.5, self.bins * self.samples[option]
        edges = start + np.linspace(0, self._length[roi], self.bins + 1)
        samples = start + (np.arange(total) + 0.5) * self._columns[4, option]
        return np.stack([edges[:-1], edges[1:]], axis=1), samples

    def imprecisions(self) -> Iterator[AlignAxis]:
        if not self._adaptive:
            return
        whole = self._length % self.bins == 0
        if whole.any():
            whole &= is_exact(self._corners, self._scale, 1, self._precision)
        for kind in ("float32", "float64"):
            rounded = np.ceil(self._length.astype(kind) * np.reciprocal(self.bins, dtype=kind))
            counts, imprecise = np.where(whole, rounded, self._counts), self
            if (counts != self._counts).any():
                imprecise = copy.copy(self)
                imprecise._place(*branch(*counts))
            yield imprecise

    def choices(self) -> bytes:
        return self.samples.tobytes()
