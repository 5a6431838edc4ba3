"""The geometry of the pool ops: corners rounded to cells, and bins of whole cells."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array
from diffharness.precision import Precision, Unbounded

from .axis import Taps, branch, in_doubt, is_exact


def edge_types(precision: Precision) -> list[tuple[Any, Any]]:
    """Each type in which an edge may be computed, and one that holds a product in it."""
    half = [(dtypes.by_name(precision.dtype).type, np.float32)] if precision.is_half else []
    return [(np.float32, np.float64), (np.float64, np.longdouble), *half]


def check_reach(corners: Array, scale: float, precision: Precision) -> None:
    """Past this, a half type has no longer every cell's number, nor every half between them."""
    if 4 * np.abs(corners).max(initial=0) * scale > 2**precision.bits and precision.is_half:
        raise Unbounded(f"in {precision.dtype} a corner can be more than a cell off")


class PoolAxis:
    """Bin p covers the cells from floor(p * length / bins) up to ceil((p + 1) * length / bins)."""

    imprecision = (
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
        check_reach(corners, scale, precision)
        self.bins, self._side, self._precision = bins, side, precision
        scaled = corners * scale
        # The scale, the product, and the half that some implementations add before truncating.
        error = 3 * precision.roundoff * (np.abs(scaled) + 1)
        cells = _to_cells(scaled, error, conventions["rounding"])
        if in_doubt(cells):
            error[is_exact(corners[..., None], scale, 1, precision)] = 0
            cells = _to_cells(scaled, error, conventions["rounding"])

        rows, start = branch(*cells[:, :, 0])
        again, end = branch(*cells[:, rows, 1])
        self.roi, start = rows[again], start[again]
        length = np.maximum(end - start + (conventions["box_end"] == "inclusive"), 1)
        self._start, self._length = start[:, None], length[:, None]
        edges = np.arange(bins + 1) * self._length
        self._floor, self._ceil = self._start + edges // bins, self._start - (-edges // bins)
        self._place(self._floor, self._ceil)

    def _place(self, floor: Array, ceil: Array) -> None:
        self._first = np.minimum(np.maximum(floor[:, :-1], 0), self._side)
        self._stop = np.minimum(np.maximum(ceil[:, 1:], 0), self._side)
        self.samples = (self._stop - self._first).max(axis=1)

    def extent(self) -> tuple[Array, Array]:
        return self._first[:, 0], self._stop[:, -1]

    def taps(self, options: Array | slice) -> Taps:
        first, stop = self._first[options, :, None], self._stop[options, :, None]
        cell = first + np.arange(self.samples[options].max(initial=1))
        present = cell < stop
        cell = np.minimum(np.where(present, cell, first), self._side - 1)[..., None]
        return Taps(cell, present[..., None] * 1.0, np.zeros(cell.shape), present, present)

    def outline(self, option: int) -> tuple[Array, Array]:
        return np.stack([self._floor[option, :-1], self._ceil[option, 1:]], axis=1), np.zeros(0)

    def imprecisions(self) -> Iterator[PoolAxis]:
        reach = np.abs(self._start).max(initial=0) + self._length.max(initial=0)
        if self.bins & (self.bins - 1) == 0 and reach * self.bins < 2 ** min(
            self._precision.bits, 24
        ):
            return  # a division by a power of two rounds in no formula
        # A half type also moves an edge that is only near to an integer.
        whole = (self._floor == self._ceil) | self._precision.is_half
        starts, ends = self._rounded_edges()
        made = {(self._floor.tobytes(), self._ceil.tobytes()): self}
        for floor, ceil in zip(
            np.where(whole, starts, self._floor), np.where(whole, ends, self._ceil), strict=True
        ):
            if (key := (floor.tobytes(), ceil.tobytes())) not in made:
                made[key] = copy.copy(self)
                made[key]._place(floor, ceil)
            yield made[key]

    def _rounded_edges(self) -> tuple[Array, Array]:
        """The edges as bins start and as they end, for each floating-point formula."""
        floors, ceils = [], []
        for (kind, wider), shifted in itertools.product(edge_types(self._precision), (False, True)):
            index, bins = np.arange(self.bins + 1).astype(kind), kind(self.bins)
            inverse = kind(1) / bins
            start, length = (self._start * shifted).astype(kind), self._length.astype(kind)
            origin, size = self._start * (not shifted), length / bins
            edges = []
            for left, right in (
                (index, size),
                (index, length * inverse),
                (index * length, inverse),
                (index / bins, length),
                (index * inverse, length),
            ):
                edges.append(left * right + start)
                if shifted:  # fused
                    edges.append((left.astype(wider) * right + start).astype(kind))
            linspace = np.where(index == bins, start + length, edges[0])
            running = np.where(index == 0, start, size).cumsum(axis=1, dtype=kind)
            starts = np.array([*edges, linspace, running, edges[0]])
            floors.append(origin + np.floor(starts).astype(np.intp))
            starts[-1, :, 1:] = edges[0][:, :-1] + size  # an end as its start plus a bin
            ceils.append(origin + np.ceil(starts).astype(np.intp))
        return np.concatenate(floors), np.concatenate(ceils)

    def choices(self) -> bytes:
        return self._first.tobytes() + self._stop.tobytes()


def _to_cells(scaled: Array, error: Array, rounding: str) -> Array:
    """The exact cell of each corner, the lowest and the highest."""
    return to_whole(np.array([scaled, scaled - error, scaled + error]), rounding)


def to_whole(corners: Array, rounding: str) -> Array:
    """Exactly. Adding a half would itself round, and take the float under 0.5 to 1."""
    whole = np.trunc(corners)
    return np.rint(corners) if rounding == "half_even" else whole + np.trunc(2 * (corners - whole))
