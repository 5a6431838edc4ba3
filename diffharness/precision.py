"""What a dtype promises about rounding. `docs/bounds.md` derives each term."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import Array

_REFERENCE_ROUNDOFF = 2.0**-53
_EXPONENT_BITS = np.int64(0x7FF << 52)


@dataclass(frozen=True)
class Precision:
    dtype: str
    #: Significant bits of a stored value.
    stored_bits: int
    #: Significant bits of the arithmetic: the half types promise float32.
    bits: int
    smallest_normal: float
    largest: float
    #: What one operation can lose to a flushed denormal.
    underflow: float

    @staticmethod
    @functools.cache
    def of(dtype: str) -> Precision:
        stored: Any
        if dtype == "bfloat16":
            import ml_dtypes  # which takes a second

            stored = ml_dtypes.finfo(ml_dtypes.bfloat16)
        else:
            stored = np.finfo(dtype)
        arithmetic = np.finfo(np.float64 if dtype == "float64" else np.float32)
        return Precision(
            dtype,
            stored_bits=stored.nmant + 1,
            bits=arithmetic.nmant + 1,
            smallest_normal=float(stored.smallest_normal),
            largest=float(stored.max),
            underflow=float(arithmetic.smallest_normal),
        )

    @functools.cached_property
    def roundoff(self) -> float:
        """The relative error of one operation, plus that of the reference's own in float64."""
        return 2.0**-self.bits + _REFERENCE_ROUNDOFF

    def growth(self, roundings: Array) -> Array:
        """The relative error after so many roundings: (1 + u)**n - 1."""
        return np.expm1(roundings * self.roundoff)

    def half_ulp(self, magnitude: Array) -> Array:
        """The most that storing a value of up to this magnitude can move it."""
        held = np.fmin(np.fmax(magnitude, self.smallest_normal, dtype=np.float64), self.largest)
        power = (held.view(np.int64) & _EXPONENT_BITS).view(np.float64)
        return power * 2.0**-self.stored_bits

    def flushable(self, values: Array) -> Array:
        """|values| where they are denormal and may be read as zero, and 0 elsewhere."""
        magnitude = np.abs(values)
        return np.where(magnitude < self.smallest_normal, magnitude, 0.0)
