"""A function near one point: the black box that every estimate is measured on."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..precision import Precision
from .function import Map


def roundoff(dtype: str) -> float:
    """The most that storing a value in the dtype can change it, relative to its size."""
    return 2.0 ** -Precision.of(dtype).stored_bits


def coarsest(*names: str) -> str:
    return max(names, key=roundoff)


def typical(values: Array) -> float:
    """The size of the larger elements, whatever the share of zeros, and despite a few outliers."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return 0.0
    return min(norm(sizes) / math.sqrt(sizes.size), 2 * quantile(sizes, 0.9))


def quantile(values: Array, share: float) -> float:
    rank = int(share * values.size)
    return float(np.partition(values, rank, axis=None)[rank]) if values.size else 0.0


def norm(values: Array) -> float:
    """The root of the sum of squares, without overflow or underflow."""
    largest = float(np.abs(values).max(initial=0))
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.square(values / largest).sum())


def finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Random signs times sizes from 0.5 to 1.5: none is near zero, and no two cancel."""
    draws = np.asarray(rng.uniform(-1, 1, shape))
    return draws + np.copysign(0.5, draws)


@dataclass
class Operand:
    """One floating argument."""

    #: In float64, with 0 in the place of what is not finite.
    values: Array
    #: The dtype whose rounding it stands for, whatever the one it is passed in.
    dtype: str
    #: False for an element that stays where it is: one that is not finite, or on a jump.
    movable: Array

    @staticmethod
    def of(array: Array, dtype: str) -> Operand:
        values = dtypes.widen(array)
        return Operand(finite(values), dtype, np.isfinite(values))

    @functools.cached_property
    def size(self) -> float:
        return typical(self.values) or 1.0

    @functools.cached_property
    def unit(self) -> Array:
        """What a relative move of each element is relative to. Equal sizes move in step."""
        least = Precision.of(self.dtype).smallest_normal
        sizes = np.copysign(np.maximum(np.abs(self.values), least), self.values)
        return np.where(self.values == 0, self.size, sizes)

    @functools.cached_property
    def groups(self) -> Array:
        """A number for each element, the same for those of equal size, which may be tied."""
        return np.unique(np.abs(self.values), return_inverse=True)[1].reshape(self.values.shape)

    @functools.cached_property
    def group_sizes(self) -> Array:
        return np.bincount(self.groups.ravel())

    def tied_signs(self, rng: np.random.Generator) -> Array:
        return signs(rng, self.group_sizes.shape)[self.groups]


class Probe:
    """Calls a function with some of its floating arguments moved."""

    def __init__(self, call: Map, arrays: Sequence[Array], operands: Mapping[int, Operand]) -> None:
        self._call, self.arrays, self.operands = call, arrays, operands
        self.results = [np.array(each) for each in call([array.copy() for array in arrays])]
        self.values = [dtypes.widen(result) for result in self.results]

    def moved(self, index: int, step: Array) -> Array:
        """An argument after a step, rounded as it will be passed."""
        operand, array = self.operands[index], self.arrays[index]
        moved = np.asarray(operand.values + step).astype(array.dtype)
        return np.where(operand.movable, moved, array)

    def at(self, moved: Mapping[int, Array]) -> list[Array] | None:
        """The results in float64, or None where the function is not defined."""
        arrays = [moved.get(index, array).copy() for index, array in enumerate(self.arrays)]
        try:
            results = self._call(arrays)
        except Exception:  # a step may leave the domain, which is no fault of the function
            return None
        if [result.shape for result in results] != [value.shape for value in self.values]:
            return None
        return [dtypes.widen(result) for result in results]

    def after(self, steps: Mapping[int, Array]) -> list[Array] | None:
        return self.at({index: self.moved(index, step) for index, step in steps.items()})

    def changes(self, steps: Mapping[int, Array]) -> list[Array]:
        """How far each result moves: NaN where the function is not defined after the steps."""
        results = self.after(steps)
        if results is None:
            return [np.full(value.shape, np.nan) for value in self.values]
        return [np.asarray(new - old) for new, old in zip(results, self.values, strict=True)]
