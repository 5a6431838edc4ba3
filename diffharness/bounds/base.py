"""What every kind of expectation offers."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..dtypes import Array


@dataclass(frozen=True)
class Comparison:
    """A result held against an expectation, element by element."""

    #: The legal value nearest to the result.
    expected: Array
    error: Array
    #: The error over its bound: at most 1 for a right element, and never NaN.
    ratio: Array
    #: The bound, by its causes.
    parts: Mapping[str, Array]
    #: What the worst element's two values alone do not tell.
    note: str = ""
    #: Why the result could be neither accepted nor refused.
    undecided: str = ""
    #: For a right result: the least error of scale that would have shown, where that is told.
    resolution: float | None = None
    #: What is wrong with the reference itself.
    warning: str = ""

    @functools.cached_property
    def worst(self) -> float:
        return float(self.ratio.max(initial=0.0))

    @property
    def ok(self) -> bool:
        return self.worst <= 1

    @property
    def bound(self) -> Array:
        return sum(self.parts.values(), np.zeros(self.error.shape))


Index = tuple[int, ...]


@dataclass(frozen=True)
class Claim:
    """What holds for every right result: the sum of these elements is in one of these ranges.

    The range from NaN to NaN holds NaN. With `weights`, the sum is of all elements times those.
    """

    cells: Sequence[Index]
    ranges: Sequence[tuple[float, float]]
    weights: Array | None = None

    def total(self, got: Array) -> float:
        if self.weights is not None:
            return weighted_sum(self.weights, np.where(self.weights, got, 0))
        return sum(got[cell].item() for cell in self.cells)

    def holds(self, got: Array) -> bool:
        if math.isnan(total := self.total(got)):
            return any(math.isnan(low) for low, _ in self.ranges)
        return any(low <= total <= high for low, high in self.ranges)


class Expectation(Protocol):
    @property
    def value(self) -> Array:
        """One right answer, in float64 unless it is of 64-bit integers."""

    @property
    def empty(self) -> bool:
        """Whether no input reaches the array, so that its constant is the point of the case."""

    def compare(self, got: Array) -> Comparison:
        """Judges an array of the right shape, as `dtypes.exact` gives it."""

    def admits(self, got: Array) -> bool:
        """Whether `got` is right, without the effort of saying how it is wrong."""

    def claims(self, index: Index) -> Sequence[Claim]:
        """What a script can assert about one element. The first is about that element alone."""


def weighted_sum(weights: Array, array: Array) -> float:
    """Pairwise. A long dot product errs by more than a result in float64 may."""
    with np.errstate(all="ignore"):
        return float(np.sum(weights * array))


def over(error: Array, bound: Array) -> Array:
    """error / bound, where no error is 0 and a NaN is infinite."""
    with np.errstate(all="ignore"):
        ratio = np.where(error == 0, 0.0, error / bound)
    return np.where(np.isnan(ratio), np.inf, ratio)
