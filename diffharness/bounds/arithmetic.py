"""The kinds of step, the arithmetic that counts as right, and what a dtype can hold."""

from __future__ import annotations

import enum
import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..precision import Precision

Kind = enum.Enum(
    "Kind",
    "CAST ADD PRODUCT REMAINDER LIBRARY EXP LOG TAIL SUM MEAN SCAN MATMUL CONVOLUTION NORMWISE "
    "RESAMPLING OPAQUE",
)
TF32_KINDS = (Kind.MATMUL, Kind.CONVOLUTION)


@functools.cache
def roundoff(dtype: str) -> float:
    """In float64 the reference errs as much as the function, and its own grid is as coarse."""
    return max(2.0 ** -Precision.of(dtype).stored_bits, 2.0**-51)


@dataclass(frozen=True)
class Arithmetic:
    """What counts as right."""

    #: The dtype under test, and the finest that a step is held to.
    dtype: str
    finest: str
    #: Whether steps that the reference keeps wider, and sums, may round to the dtype under test.
    narrow_steps: bool = False
    narrow_sums: bool = False
    #: The kinds of step whose operands may be cut to TF32. With `tf32_as`, they are, in that way.
    tf32: Collection[Kind] = ()
    tf32_as: str = ""
    #: For a function's own steps, which must not excuse themselves: the coarsest that any may be.
    coarsest: str = ""
    #: Which eigenvectors and the like change their signs, by their numbers.
    flips: frozenset[int] = frozenset()
    #: For one case of many: a result that is clearly right passes after a few runs, and how small
    #: an error would have shown is not worked out.
    is_quick: bool = False

    def stored(self, dtype: str) -> str:
        dtype = min(dtype, self.coarsest or dtype, key=roundoff)
        return max(dtype, self.dtype if self.narrow_steps else self.finest, key=roundoff)


def finite(array: Array) -> Array:
    """With 0 for each NaN and infinity."""
    return array if (kept := np.isfinite(array)).all() else np.where(kept, array, 0)


def is_representable(array: Array, dtype: str) -> Array:
    """Which values the dtype holds exactly."""
    if array.dtype.kind == "c":
        return is_representable(array.real, dtype) & is_representable(array.imag, dtype)
    if dtype == "float64":  # as do all, but those that were rounded to it use its last bits
        return np.asarray(array).view(np.int64) % 2**8 == 0
    return array.astype(dtypes.by_name(dtype)).astype(np.float64) == array
