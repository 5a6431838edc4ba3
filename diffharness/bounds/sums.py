"""Weighted sums of a result, in which an error that its elements share adds up."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from .arithmetic import finite
from .base import Claim, Comparison, Expectation, Index, over, weighted_sum


@dataclass(frozen=True)
class Sum:
    weights: Array
    expected: float
    limit: float
    #: Says what is wrong, given the sum as `found`, and as `factor` times the expected one.
    words: str

    def of(self, got: Array) -> float:
        total = weighted_sum(self.weights, got)
        return total if math.isfinite(total) else weighted_sum(self.weights, finite(got))

    def ratio(self, got: Array) -> float:
        return float(over(np.array(abs(self.of(got) - self.expected)), np.array(self.limit)))


@dataclass(frozen=True)
class Summed:
    """Each element that is not `free` as `each` has it, and each sum within its limit."""

    each: Expectation
    sums: Sequence[Sum] = ()
    free: Array | None = None
    #: One more answer for each element, which need only be met roughly.
    also: Array | None = None

    @property
    def value(self) -> Array:
        return self.each.value

    @property
    def empty(self) -> bool:
        return self.each.empty

    def compare(self, got: Array) -> Comparison:
        each = self.each.compare(self._judged(got := self._excused(got)))
        ratio, worst = max(((s.ratio(got), s) for s in self.sums), key=_first, default=(0, None))
        if not each.ok or worst is None or ratio <= 1:
            return each
        found = worst.of(got)
        factor = found / worst.expected if worst.expected else np.inf
        note = worst.words.replace("{factor}", f"{factor:.7g}").replace("{found}", f"{found:.7g}")
        error = np.asarray(finite(np.abs(got - each.expected)))
        return dataclasses.replace(each, error=error, ratio=ratio * (worst.weights != 0), note=note)

    def admits(self, got: Array) -> bool:
        got = self._excused(got)
        return all(s.ratio(got) <= 1 for s in self.sums) and self.each.admits(self._judged(got))

    def claims(self, index: Index) -> Sequence[Claim]:
        if self.free is not None and self.free[index]:
            return [Claim([index], [(-np.inf, np.inf), (np.nan, np.nan)])]
        ranges = (((s.expected - s.limit, s.expected + s.limit), s.weights) for s in self.sums)
        return [*self.each.claims(index), *(Claim([], [ends], weights) for ends, weights in ranges)]

    def _excused(self, got: Array) -> Array:
        if self.also is None:
            return got
        with np.errstate(all="ignore"):
            is_near = np.abs(got - self.also) <= np.abs(self.value - self.also) / 4
        return np.where(
            np.where(np.isfinite(self.also), is_near, ~np.isfinite(got)), self.value, got
        )

    def _judged(self, got: Array) -> Array:
        return got if self.free is None else np.where(self.free, self.value, got)


def _first(pair: tuple[float, Sum | None]) -> float:
    return pair[0]
