"""The legal answers where a kink, a tie or a jump is within rounding.

Rounded runs make their own discrete choices, and each is then replayed exactly. An output may be
any of the answers that they give. A gradient may also lie between them, as a subgradient does.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ..dtypes import Array
from .arithmetic import finite, roundoff
from .base import Comparison, Expectation
from .bounded import Bounded
from .exact import Copied
from .simulation import NUDGE, Simulation
from .sums import Summed
from .ties import TiedSums

#: A choice that real rounding can flip does so in a sixth of these runs at least.
_RUNS = 64

#: More runs only add answers, so a result that is legal after so many needs no more.
_EARLY = (4, 12, 32)

#: An index has no range, so each of its answers must be seen. They have been, but for a chance of
#: one in a million, when the first has come so often. That may take many more runs.
_OFTEN, _MOST_RUNS = 14, 512


class Search:
    def __init__(
        self,
        simulation: Simulation,
        number: int,
        plain: Summed,
        bound: Array | None,
        of: Array | None,
    ) -> None:
        """`plain` and `bound` are for the exact choices, and `of` is the input of a gradient."""
        self._simulation, self._number, self._plain = simulation, number, plain
        self._bound, self._of, self._value = bound, of, plain.value
        value = self._value
        self._low = self._high = self._first = self._second = self._nearest = value
        #: How often an element had its first other answer, and whether it had more than two.
        self._seen, self._many = np.zeros(value.shape, int), np.zeros(value.shape, bool)
        self._stayed = np.zeros(value.shape, bool)
        self._sums = [0.0]
        #: Equal inputs, the most that their gradients' sum moved, and axes without repeats.
        self._groups = np.unique(value if of is None else of, return_inverse=True)[1].ravel()
        self._moved = np.zeros(self._groups.max(initial=0) + 1)
        self._distinct = [a for a in range(value.ndim) if bound is None and _is_distinct(value, a)]

    def compare(self, got: Array) -> tuple[Comparison, Expectation]:
        """With an expectation that holds for every right result."""
        simulation = self._simulation
        for run in range(_MOST_RUNS):
            if run in _EARLY and self._seen.any() and (found := self._judge(got))[0].ok:
                return found
            if results := simulation.otherwise(run):
                self._add(results[self._number], got)
            is_open = self._bound is None and self._is_open(got).any()
            if run == 3 and not simulation.decisions and not self._seen.any():
                break
            if run >= _RUNS - 1 and not is_open:
                break
        return self._judge(got)

    def _judge(self, got: Array) -> tuple[Comparison, Expectation]:
        if not self._seen.any():
            return self._plain.compare(got), self._plain
        if self._bound is None:
            return self._of_indices(got), Summed(self._plain.each, free=self._seen > 0)
        hull, legal = self._of_values()
        return legal.compare(got), hull

    def _add(self, result: Array, got: Array) -> None:
        value = self._value
        near = 0 if self._bound is None else self._bound / 8 + 1e-9 * np.abs(result)
        differs = np.isfinite(result) & (np.abs(result - value) > near)
        other = np.where(differs, result, value)
        self._first = np.where(self._seen > 0, self._first, other)
        again = np.abs(other - self._first) <= near
        self._second = np.where((self._second == value) & ~again, other, self._second)
        # The exact answer counts only if a run gives it: on a kink it may be a mean of the two.
        self._seen, self._stayed = self._seen + (differs & again), self._stayed | ~differs
        is_third = differs & ~again & (np.abs(other - self._second) > near)
        self._many = self._many | is_third | (self._stayed & (self._second != value))
        self._low, self._high = np.minimum(self._low, other), np.maximum(self._high, other)
        self._nearest = np.where(abs(other - got) < abs(self._nearest - got), other, self._nearest)
        change = finite(np.asarray(other - value, float))
        self._sums += [float(np.vdot(each.weights, change)) for each in self._plain.sums]
        self._moved = np.maximum(self._moved, np.abs(np.bincount(self._groups, change.ravel())))
        self._distinct = [axis for axis in self._distinct if _is_distinct(other, axis)]

    def _is_open(self, got: Array) -> Array:
        return (self._nearest != got) & (self._seen > 0) & (self._seen < _OFTEN)

    def _of_indices(self, got: Array) -> Comparison:
        comparison = Copied([self._value, self._nearest], "int64").compare(got)
        if comparison.ok and not all(_is_distinct(got, axis) for axis in self._distinct):
            note = "tied values may come in any order, but one index stands twice"
            return dataclasses.replace(self._plain.compare(got), note=note)
        if not comparison.ok and self._is_open(got)[comparison.ratio > 1].all():
            return dataclasses.replace(comparison, undecided="too many ties to try them all")
        return comparison

    def _of_values(self) -> tuple[Expectation, Expectation]:
        """What holds for every right result, and what holds for the one that is judged."""
        assert self._bound is not None
        assert isinstance(self._plain.each, Bounded)
        value, varied, each = self._value, self._seen > 0, self._plain.each
        # Another answer has roundings of its own, which are taken to be the usual ones.
        noisy = (self._bound > 0) & np.isfinite(self._bound) & (value != 0)
        share = 0 if self._of is None else 8 * roundoff(each.precision.dtype)
        usual = np.median(self._bound[noisy]) if noisy.any() else 0
        share = np.median(self._bound[noisy] / np.abs(value[noisy])) if noisy.any() else share
        size = finite(np.maximum(np.abs(self._low), np.abs(self._high)))
        if self._of is not None:
            # Where all are on a kink, only the other answers show the usual size. They were found
            # a nudge away from it, which float64 notices.
            usual = max(usual, (share + 16 * NUDGE) * size[varied].mean())
        parts = {**each.parts, "rounding of another choice": varied * (usual + share * size)}
        low, high, tied = self._ties(varied)
        # Many choices add up in one element. The runs span over four of real rounding's spreads
        # to either side of their middle only when that span is doubled.
        margin = np.where(self._many & ~tied, (high - low) / 2, 0)
        hull = dataclasses.replace(each, parts=parts, span=(low - margin, high + margin))
        sums = [
            *(
                dataclasses.replace(s, limit=s.limit + 2 * max(map(abs, self._sums)))
                for s in self._plain.sums
            ),
            *(
                dataclasses.replace(s, weights=s.weights * ~varied, expected=s.of(value * ~varied))
                for s in self._plain.sums
            ),
        ]
        always: Expectation = hull
        if tied.any():
            cells = np.flatnonzero(tied)
            groups = np.unique(self._groups[cells], return_inverse=True)[1]
            totals = np.bincount(groups, value.ravel()[cells])
            always = TiedSums(hull, cells, groups, totals, totals)
        now = always
        if self._of is None:
            assert hull.span is not None
            first, last = (np.where(self._many, end, self._nearest) for end in hull.span)
            now = dataclasses.replace(hull, span=(first, last))
        return Summed(always, sums, self._plain.free), Summed(now, sums, self._plain.free)

    def _ties(self, varied: Array) -> tuple[Array, Array, Array]:
        """Equal inputs whose gradients always add up to the same. Each member of a large tie may
        get what any did, since the runs cannot let all of them win."""
        assert self._bound is not None
        groups, shape = self._groups, varied.shape
        low, high = np.full(self._moved.shape, math.inf), np.full(self._moved.shape, -math.inf)
        np.minimum.at(low, groups, self._low.ravel())
        np.maximum.at(high, groups, self._high.ravel())
        is_tie = (np.bincount(groups, varied.ravel()) > 1) & (self._of is not None)
        is_tie &= self._moved <= np.bincount(groups, self._bound.ravel()) + 1e-6 * (high - low)
        is_tie &= np.isfinite(high - low)
        large = (is_tie & (np.bincount(groups, varied.ravel()) > 4))[groups].reshape(shape)
        return (
            np.where(large, low[groups].reshape(shape), self._low),
            np.where(large, high[groups].reshape(shape), self._high),
            large | (is_tie[groups].reshape(shape) & varied),
        )


def _is_distinct(array: Array, axis: int) -> bool:
    return array.shape[axis] > 1 and bool(np.diff(np.sort(array, axis), axis=axis).all())
