"""The geometry of the align ops: evenly spaced samples, interpolated between cells."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np

from diffharness.dtypes import Array
from diffharness.precision import Precision

from .axis import Taps, branch, is_exact


class AlignAxis:
    """Sample k of a RoI is at start + (k + 1/2) * step; those in [first, stop) are valid."""

    lapse = (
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
        shortest = 0.0 if aligned else 1.0
        distance = scaled[:, 1] - scaled[:, 0]
        self._start = scaled[:, 0] - (0.5 if aligned else 0.0)
        self._length = np.maximum(distance, shortest)
        self._reach = reach = np.abs(scaled).max(axis=1) + 1

        # How far a right implementation's sample can be from ours. Roundings at the size of the
        # coordinates: the scale, the product, the shift, a midpoint, two additions. At the size of
        # the box: three for its length, two for each division (as a reciprocal), one product.
        # Normalising to [-1, 1] and back costs two at the size of the map, and the weight two at 1.
        self._direct_drift = precision.roundoff * (6 * reach + 8 * self._length + 2 * side + 2)

        # Three roundings in each end, and three more in the length; two in the division.
        self._length_is_exact = is_exact(corners, scale, 1, precision)
        error = np.where(self._length_is_exact, 0, precision.roundoff * (6 * reach + 5 * distance))
        self._counts = [
            np.ceil(np.maximum(distance + sign * error, shortest) / bins)
            if self._adaptive
            else np.full(len(corners), ratio)
            for sign in (0, -1, 1)
        ]
        self._place(*branch(*self._counts))

    def _place(self, roi: Array, samples: Array) -> None:
        """Branches on the samples that rounding can move across an edge of the map."""
        total = self.bins * samples
        step = self._length[roi] / np.maximum(total, 1)
        dyadic = ((total & (total - 1)) == 0) & is_exact(
            self._corners[roi], self._scale, 2 * np.maximum(total, 1), self._precision
        )
        # Stepping from bin to bin, and from sample to sample, rounds once more at each step. Past a
        # quarter of a cell that is no longer a right way to find a sample.
        steps = self.bins + np.maximum(samples, 1) - 2
        stepping = np.minimum(self._precision.roundoff * steps * self._reach[roi], 0.25)
        drift = self._direct_drift[roi] + stepping
        doubt = np.where(dyadic, 0.0, drift) * np.array([[0], [-1], [1]])

        def before(edge: Array, inclusive: bool) -> Array:
            """How many samples lie before the edge."""
            gap = edge - self._start[roi]
            with np.errstate(all="ignore"):
                index = gap / step - 0.5
            count = np.floor(index) + 1 if inclusive else np.ceil(index)
            count = np.where(
                step > 0, count, np.where(gap >= 0 if inclusive else gap > 0, total, 0)
            )
            return np.clip(count, 0, total)

        rows, first = branch(*before(-1 + doubt, inclusive=False))
        again, self._stop = branch(*before(self._side + doubt, inclusive=True)[:, rows])
        rows, self._first = rows[again], first[again]
        self.roi, self.samples = roi[rows], samples[rows]
        self._step, self._drift = step[rows], drift[rows]
        start, end = self._start[self.roi], (self._start + self._length)[self.roi]
        self.low = np.clip(np.floor(start) - 1, 0, max(self._side - 2, 0)).astype(np.intp)
        self.high = np.minimum(np.maximum(np.ceil(end), 0) + 2, self._side).astype(np.intp)

    def taps(self, options: Array) -> Taps:
        columns = (self.samples, self._first, self._stop, self._step, self._drift)
        samples, first, stop, step, drift = (each[options, None, None] for each in columns)
        start = self._start[self.roi[options], None, None]
        within = np.arange(samples.max(initial=1))
        index = np.arange(self.bins)[:, None] * samples + within
        present = np.broadcast_to(within < samples, index.shape)
        valid = present & (index >= first) & (index < stop)
        position = np.where(present, start + (index + 0.5) * step, start)
        position = np.clip(position, 0, self._side - 1)[..., None]

        # A cell's weight is the hat max(0, 1 - distance), whose slope is at most 1: a sample that
        # drifts changes it by no more than the drift, and only within 1 + drift of the cell.
        cell = np.rint(position) + np.array([-1, 0, 1])
        distance = np.abs(position - cell)
        read = valid[..., None] & (cell >= 0) & (cell < self._side)
        weight = np.where(read, np.maximum(1 - distance, 0), 0.0)
        slack = np.where(read & (distance < 1 + drift[..., None]), drift[..., None], 0.0)
        cell = np.clip(cell, 0, self._side - 1).astype(np.intp)
        return Taps(cell, weight, slack, present, valid)

    def outline(self, option: int) -> tuple[Array, Array]:
        roi = self.roi[option]
        start, total = self._start[roi] + 0.5, self.bins * self.samples[option]
        edges = start + np.linspace(0, self._length[roi], self.bins + 1)
        samples = start + (np.arange(total) + 0.5) * self._step[option]
        return np.stack([edges[:-1], edges[1:]], axis=1), samples

    def lapses(self) -> Iterator[AlignAxis]:
        if not self._adaptive:
            return
        for kind in ("float32", "float64"):
            rounded = np.ceil(self._length.astype(kind) * np.reciprocal(self.bins, dtype=kind))
            whole = self._length_is_exact & (self._length % self.bins == 0)
            lapsed = copy.copy(self)
            lapsed._place(*branch(*np.where(whole, rounded, self._counts)))
            yield lapsed

    def choices(self) -> bytes:
        return self.samples.tobytes()
