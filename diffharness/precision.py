"""What a dtype promises about rounding. `docs/bounds.md` derives each term."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import EXTENDED, Array

_REFERENCE_ROUNDOFF = 2.0**-53
#: Keeps a bound finite. By then it admits anything.
_MOST_GROWTH = 50.0
_EXPONENT_BITS = np.int64(0x7FF << 52)


_IN_HALF = contextvars.ContextVar("in_half", default=False)


class Unbounded(Exception):
    """Raised by a reference whose arithmetic is too coarse to tell which cells an output reads.

    Each output is still a mean or a copy of cells of the first input.
    """


@contextlib.contextmanager
def half_arithmetic() -> Iterator[None]:
    """Within it, a half type promises only its own arithmetic, to the reference of any op."""
    token = _IN_HALF.set(True)
    try:
        yield
    finally:
        _IN_HALF.reset(token)


@dataclass(frozen=True)
class Precision:
    dtype: str
    #: Significant bits of a stored value.
    stored_bits: int
    #: Significant bits of the arithmetic: the half types promise float32, unless less is allowed.
    bits: int
    smallest_normal: float
    largest: float
    #: What one operation can lose to a flushed denormal.
    underflow: float

    @staticmethod
    def of(dtype: str) -> Precision:
        return Precision._of(dtype, _IN_HALF.get())

    @staticmethod
    @functools.cache
    def _of(dtype: str, in_half: bool) -> Precision:
        stored: Any
        if dtype in EXTENDED:
            import ml_dtypes  # which takes a second

            stored = ml_dtypes.finfo(getattr(ml_dtypes, dtype))
        else:
            stored = np.finfo(dtype)
        arithmetic = stored if in_half or dtype == "float64" else np.finfo(np.float32)
        return Precision(
            dtype,
            stored_bits=stored.nmant + 1,
            bits=arithmetic.nmant + 1,
            smallest_normal=float(stored.smallest_normal),
            largest=float(stored.max),
            underflow=float(arithmetic.smallest_normal),
        )

    @property
    def is_half(self) -> bool:
        """Whether the arithmetic is in a half type."""
        return self.bits < 24

    @functools.cached_property
    def roundoff(self) -> float:
        """The relative error of one operation, plus that of the reference's own in float64."""
        return 2.0**-self.bits + _REFERENCE_ROUNDOFF

    def growth(self, roundings: Array) -> Array:
        """The relative error after so many roundings: (1 + u)**n - 1."""
        return np.expm1(np.minimum(roundings * self.roundoff, _MOST_GROWTH))

    def half_ulp(self, magnitude: Array) -> Array:
        """The most that storing a value of up to this magnitude can move it."""
        held = np.asarray(np.fmax(magnitude, self.smallest_normal, dtype=np.float64))
        bits = np.fmin(held, self.largest, out=held).view(np.int64)
        bits &= _EXPONENT_BITS
        held *= 2.0**-self.stored_bits
        return held

    def flushable(self, values: Array) -> Array:
        """|values| where they are denormal and may be read as zero, and 0 elsewhere."""
        magnitude = np.abs(values)
        return np.where(magnitude < self.smallest_normal, magnitude, 0.0)
