"""Results that no arithmetic touches: copied values, and indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..precision import Precision
from .base import Claim, Comparison, Index


@dataclass(frozen=True)
class Copied:
    """Each element is that of one of the choices, the first being the plain answer.

    A NaN is copied like any value, and a denormal may come out as zero.
    """

    #: Of the result's shape, as `dtypes.widen` gives them, or in a 64-bit integer type.
    choices: Sequence[Array]
    dtype: str
    empty: bool = False

    @property
    def value(self) -> Array:
        return self.choices[0]

    def compare(self, got: Array) -> Comparison:
        expected, right = self.value, self._is(got, self.value)
        for choice in self.choices[1:]:
            found = self._is(got, choice) & ~right
            expected, right = np.where(found, choice, expected), right | found
        return _comparison(got, expected, right)

    def admits(self, got: Array) -> bool:
        return self.compare(got).ok

    def claims(self, index: Index) -> Sequence[Claim]:
        values = [choice[index].item() for choice in self.choices]
        values += [0.0 for value in values if abs(value) < self._smallest]
        return [_one_of(index, values)]

    @property
    def _smallest(self) -> float:
        return Precision.of(self.dtype).smallest_normal if self.dtype in dtypes.FLOATS else 0.0

    def _is(self, got: Array, choice: Array) -> Array:
        same = got == choice
        if self.dtype in dtypes.FLOATS and not same.all():
            same = same | (np.isnan(got) & np.isnan(choice))
            same = same | ((got == 0) & (np.abs(choice) < self._smallest))
        return np.asarray(same)


@dataclass(frozen=True)
class Pointers:
    """Each element is an index, and must name one of the right ones among its candidates."""

    value: Array
    #: Whether each candidate, along one more axis, is right. With none, any index is.
    right: Array
    #: The index that names each candidate; by default, its place on that axis.
    names: Array | None = None
    empty: bool = False

    def compare(self, got: Array) -> Comparison:
        if self.names is None:
            inside = (got >= 0) & (got < self.right.shape[-1]) & (got == np.floor(got))
            place = np.where(inside, got, 0).astype(np.intp)[..., None]
            right = inside & np.take_along_axis(self.right, place, -1)[..., 0]
        else:
            right = (self.right & (self.names == got[..., None])).any(-1)
        if not right.all():
            right = right | ~self.right.any(-1)
        return _comparison(got, np.where(right, got, self.value), right)

    def admits(self, got: Array) -> bool:
        return self.compare(got).ok

    def claims(self, index: Index) -> Sequence[Claim]:
        places = np.flatnonzero(self.right[index])
        if not places.size:
            return [Claim([index], [(-np.inf, np.inf)])]
        if self.names is not None:
            places = np.broadcast_to(self.names, self.right.shape)[index][places]
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        return [Claim([index], [(int(run[0]), int(run[-1])) for run in runs])]


def _comparison(got: Array, expected: Array, right: Array) -> Comparison:
    if right.all():
        return Comparison(expected, np.zeros(got.shape), np.zeros(got.shape), {})
    with np.errstate(invalid="ignore", over="ignore"):
        if got.dtype == expected.dtype:  # which for integers past 2**53 float64 could not tell
            high, low = np.maximum(got, expected), np.minimum(got, expected)
            apart = high - low if got.dtype.kind == "f" else np.asarray(high - low).view(np.uint64)
        else:
            apart = np.abs(dtypes.widen(got) - expected)
    error = np.where(right, 0.0, np.where(np.isnan(apart), np.inf, apart))
    return Comparison(expected, error, np.where(right, 0.0, np.inf), {})


def _one_of(index: Index, values: Sequence[float]) -> Claim:
    distinct = {repr(value): value for value in values}
    return Claim([index], [(value, value) for value in distinct.values()])
