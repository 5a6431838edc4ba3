"""A value, or a range of values, and a bound."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from ..precision import Precision
from .base import Claim, Comparison, Index, over

# The parts of a bound that do not grow with the roundoff of the arithmetic.
FINAL_ROUNDING = "final rounding"
UNDERFLOW = "underflow"
DIFFERENCES = "differences"


@dataclass(frozen=True)
class Bounded:
    value: Array
    #: How far right arithmetic can be from the value, by cause, before the result is stored.
    parts: Mapping[str, Array]
    precision: Precision
    empty: bool = False
    #: The lowest and highest exact answers, where there is more than one.
    span: tuple[Array, Array] | None = None

    def compare(self, got: Array) -> Comparison:
        precision, shape = self.precision, self.value.shape
        with np.errstate(all="ignore"):
            expected = self.value
            if self.span is not None:
                nearest = np.minimum(np.maximum(got, self.span[0]), self.span[1])
                expected = np.where(np.isnan(got), expected, nearest)
            arithmetic = self._arithmetic
            # Fresh memory is most of the cost of a large array, so `bound` is used for each step.
            bound = np.asarray(np.abs(expected), np.float64)
            rounding = precision.half_ulp(np.add(bound, arithmetic, out=bound))
            rounding *= arithmetic > 0.0  # a value that is only copied is not rounded
            # A denormal may be stored as zero, and a value past the largest as infinity.
            if np.count_nonzero(zero := got == 0.0):
                magnitude = np.abs(expected, out=bound)
                flushed = zero & (magnitude - arithmetic < precision.smallest_normal)
                np.maximum(rounding, magnitude, out=rounding, where=flushed)
            error = np.asarray(got - expected)
            np.abs(error, out=error)
            np.add(arithmetic, rounding, out=bound)
            if math.isfinite(np.vdot(error, bound)):
                ratio = np.fmax(np.divide(error, bound, out=bound), 0.0, out=bound)  # 0 / 0 is none
            else:
                short = np.maximum(precision.largest - np.sign(got) * expected, 0.0)
                error = np.where(np.isinf(got) & (short <= arithmetic), short, error)
                same = (got == expected) | (np.isnan(got) & np.isnan(expected))
                error = np.where(same, 0.0, error)
                ratio = over(error, bound)
        parts = {
            name: part if np.shape(part) == shape else np.broadcast_to(part, shape)
            for name, part in self.parts.items()
        }
        parts[FINAL_ROUNDING] = rounding
        return Comparison(expected, error, ratio, parts)

    def admits(self, got: Array) -> bool:
        return not self._plainly_refuses(got) and self.compare(got).ok

    @functools.cached_property
    def _arithmetic(self) -> Array:
        first, *others = list(self.parts.values()) or [np.zeros(())]
        total = sum(others, first)
        return total if np.shape(total) == self.value.shape else total + np.zeros(self.value.shape)

    def _plainly_refuses(self, got: Array) -> bool:
        """Whether the element with the largest value is far off, which is quick to see."""
        if not got.size:
            return False
        index, precision = self._largest, self.precision
        low, high = (end.item(index) for end in self.span or (self.value, self.value))
        value, slack = got.item(index), self._arithmetic.item(index)
        rounding = (max(abs(low), abs(high)) + slack) * 2.0 ** (1 - precision.stored_bits)
        slack = 2 * (slack + rounding + precision.smallest_normal)
        return math.isfinite(value) and (value < low - slack or value > high + slack)

    @functools.cached_property
    def _largest(self) -> int:
        return int(np.abs(self.value).argmax())

    def claims(self, index: Index) -> Sequence[Claim]:
        precision, shape = self.precision, self.value.shape
        low, high = (float(end[index]) for end in self.span or (self.value, self.value))
        slack = sum(float(np.broadcast_to(part, shape)[index]) for part in self.parts.values())
        low, high = low - slack, high + slack
        flushable = low < precision.smallest_normal and high > -precision.smallest_normal
        if slack > 0:
            rounding = float(precision.half_ulp(np.array(max(abs(low), abs(high)))))
            low = -np.inf if low < -precision.largest else np.nextafter(low - rounding, -np.inf)
            high = np.inf if high > precision.largest else np.nextafter(high + rounding, np.inf)
        zero = [(0.0, 0.0)] if flushable and not low <= 0 <= high else []
        return [Claim([index], [(float(low), float(high)), *zero])]
