"""A value, or a range of values, and a bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from ..precision import Precision
from .base import Claim, Comparison, Index, over

# The parts of a bound that do not grow with the roundoff of the arithmetic.
FINAL_ROUNDING = "final rounding"
UNDERFLOW = "underflow"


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
        precision = self.precision
        with np.errstate(invalid="ignore", over="ignore"):
            expected = self.value
            if self.span is not None:
                expected = np.where(np.isnan(got), expected, np.clip(got, *self.span))
            arithmetic = sum(self.parts.values(), np.zeros(expected.shape))
            magnitude = np.abs(expected)
            # A value that is only copied is not rounded.
            rounding = np.where(arithmetic > 0, precision.half_ulp(magnitude + arithmetic), 0.0)
            # A denormal may be stored as zero, and a value past the largest as infinity.
            flushed = (got == 0) & (magnitude - arithmetic < precision.smallest_normal)
            rounding = np.where(flushed, np.maximum(rounding, magnitude), rounding)
            overflowed = np.isinf(got) & (np.sign(got) * expected + arithmetic > precision.largest)
            error = np.where((got == expected) | overflowed, 0.0, np.abs(got - expected))
        parts = {**self.parts, FINAL_ROUNDING: rounding}
        return Comparison(expected, error, over(error, arithmetic + rounding), parts)

    def admits(self, got: Array) -> bool:
        return self.compare(got).ok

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
