"""The geometry of R-FCN's pooling: corners are rounded before the scale, not after it.

So a box has fractional ends on the map, and rounding can move any edge of a bin across a cell.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diffharness.dtypes import Array
from diffharness.precision import Precision

from .axis import is_exact
from .pool import PoolAxis, check_reach, edge_types, to_whole

#: The length of a box that would be shorter, in cells.
_SHORTEST = 0.1

#: Up to this many edges in doubt, each of a box may fall either way on its own. Past it the
#: options would number thousands, so they fall all alike, or as a floating-point formula has them.
_FREE_EDGES = 4


class UnscaledPoolAxis(PoolAxis):
    """Edge p is at start + p * length / bins. A bin runs from one's floor to the next's ceiling."""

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
        ends = to_whole(corners, conventions["rounding"])
        ends[:, 1] += conventions["box_end"] == "inclusive"
        start, length = ends[:, :1] * scale, np.maximum(np.diff(ends) * scale, _SHORTEST)
        edges = (start * bins + np.arange(bins + 1) * length) / bins
        exact = is_exact(ends, scale, 1, precision)[:, None] & (length > _SHORTEST)

        # At the size of the ends: two roundings in each of the start and the length's two ends.
        # At the size of the length, which is up to twice that: the difference, a reciprocal and
        # two products. One for the sum. As much again for `edges` itself.
        reach = np.abs(ends).max(axis=1, keepdims=True) * scale + _SHORTEST
        near = np.rint(edges)
        in_doubt = ~exact & (np.abs(edges - near) <= 30 * precision.roundoff * reach)
        in_doubt &= (near >= 0) & (near <= side)
        in_doubt[:, 0] &= ~is_exact(ends[:, :1], scale, 1, precision)

        options = list(edges[:, None])
        for roi in np.flatnonzero(in_doubt.any(axis=1)):
            rounded = (each[0] for each in _rounded_edges(ends[roi, None], scale, bins, precision))
            options[roi] = _options(edges[roi], in_doubt[roi], rounded)
        self.roi = np.repeat(np.arange(len(edges)), [len(each) for each in options])
        self._ends, self._scale = ends[self.roi], scale
        edges = np.concatenate([edges[:0], *options])
        self._floor, self._ceil = np.floor(edges).astype(np.intp), np.ceil(edges).astype(np.intp)
        self._whole = exact[self.roi] & (self._floor == self._ceil) | precision.is_half
        self._place(self._floor, self._ceil)

    def imprecisions(self) -> Iterator[PoolAxis]:
        for edges in _rounded_edges(self._ends, self._scale, self.bins, self._precision):
            imprecise = copy.copy(self)
            imprecise._place(
                np.where(self._whole, np.floor(edges).astype(np.intp), self._floor),
                np.where(self._whole, np.ceil(edges).astype(np.intp), self._ceil),
            )
            yield imprecise


def _rounded_edges(ends: Array, scale: float, bins: int, precision: Precision) -> Iterator[Array]:
    """The edges of each box, by each floating-point formula."""
    kind: Any
    for kind, wider in edge_types(precision):
        scaled, index = ends.astype(kind) * kind(scale), np.arange(bins + 1).astype(kind)
        start, length = scaled[:, :1], np.maximum(np.diff(scaled), kind(_SHORTEST))
        for left, right in (
            (index, length / kind(bins)),
            (index, length * (kind(1) / kind(bins))),
            (index / kind(bins), length),
        ):
            yield left * right + start
            yield (left.astype(wider) * right + start).astype(kind)  # fused


def _options(edges: Array, in_doubt: Array, rounded: Iterator[Array]) -> Array:
    """One box's edges, as they are first; then with those in doubt below, on or above a cell's."""
    near, count = np.rint(edges[in_doubt]), in_doubt.sum()
    if count <= _FREE_EDGES:
        sides = np.array(list(itertools.product((-1, 0, 1), repeat=count)))
    else:
        alike = [np.full(count, side) for side in (-1, 0, 1)]
        sides = np.array([*alike, *(np.sign(each[in_doubt] - near) for each in rounded)])
    options = np.tile(edges, (len(sides) + 1, 1))
    options[1:, in_doubt] = near + sides / 2
    cells = np.concatenate([np.floor(options[:, :-1]), np.ceil(options[:, 1:])], axis=1)
    return options[np.sort(np.unique(cells.astype(np.intp), axis=0, return_index=True)[1])]
