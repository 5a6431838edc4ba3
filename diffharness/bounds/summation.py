"""How far rounding can move a sum, in any order of its terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..dtypes import Array
from .arithmetic import Kind, finite


class Chain(NamedTuple):
    """The most terms that one element of a sum has, and the most that are rounded alike."""

    length: float = 0
    alike: float = 0

    def started(self, start: Array, total: Array, unit: float) -> Array:
        """Its added error if it starts from a bias, so that each partial sum is as large as that.

        Equal terms each lose the same low bits to it: one roundoff at most, and no more than
        themselves. A bound is 3 errors wide.
        """
        step = unit * finite(np.abs(start))
        if self.alike <= 3 * math.sqrt(self.length):
            return math.sqrt(self.length) * step
        drift = np.fmin(self.alike * step, finite(np.abs(total))) / 3
        return np.maximum(math.sqrt(self.length) * step, drift)


def sum_errors(
    kind: Kind,
    run: Callable[[Sequence[Array]], Sequence[Array]],
    operands: Sequence[Array],
    results: Sequence[Array],
    unit: float,
    inner: float,
) -> tuple[list[tuple[Array, Array, Array]], Chain]:
    """A sum is linear in each operand, so squares give that of its squared terms, and ones their
    number. The worst order is one by one, where each partial sum is rounded. Each term is a sum of
    `inner` others. With the errors comes the longest chain."""
    errors, most_alike = [], 0.0
    sizes = [np.asarray(finite(np.abs(each)), each.dtype) for each in operands]
    # In float64 a square may be out of range. Then the terms are measured in another unit.
    tops = [top if top and not 1e-70 < top < 1e70 else 1 for top in map(largest, sizes)]
    units: Sequence[Array | float] = [1.0] * len(results)
    if set(tops) != {1}:
        whole, sizes = run(sizes), [np.asarray(a / b) for a, b in zip(sizes, tops, strict=True)]
        units = [np.abs(np.where(b == 0, 1, a / b)) for a, b in zip(whole, run(sizes), strict=True)]
    squares = run([np.square(each, out=each) for each in sizes])
    del sizes
    counts = run([np.asarray(each != 0, each.dtype) for each in operands])
    usual = _usual(operands[0]) if kind in (Kind.SUM, Kind.MEAN) and len(operands) == 1 else None
    for result, square, count, scale in zip(results, squares, counts, units, strict=True):
        total, square, count = finite(np.abs(result) / scale) ** 2, np.abs(square), np.abs(count)
        # Terms that the sum cannot tell apart are all rounded the same way.
        alike = total > count * square * (1 - np.maximum(1e-3, (4 * count * unit) ** 2))
        most_alike = max(most_alike, float(np.max(count, where=alike, initial=0)))
        drift: Array | float = 0.0
        if usual is not None:
            # So are equal terms among others. Each loses the same low bits to a partial sum that
            # may have all the others: one roundoff of those at most, and a bound is 3 errors wide.
            (repeats,) = run([np.asarray(operands[0] == usual, operands[0].dtype)])
            most_alike = max(most_alike, largest(np.asarray(repeats)))
            equal = repeats * usual
            lost = np.fmin(np.abs(equal) / 12 + np.abs(result - equal) / 3, np.abs(result) / 3)
            drift = finite(lost / scale * np.abs(repeats) / count)
        if kind is Kind.MEAN:  # whose weights add up to 1
            length = max(operands[0].size / max(result.size, 1), 1)
            square, count = square * count / length, count * max(length, 32)
        shared = np.maximum(alike * total / 12**2, np.square(drift)) * count**2
        variance = count * inner * (total / 3 + square / 2) + square + shared
        error, terms = (finite(np.sqrt(each) * scale) for each in (variance, square))
        errors.append((error, terms, np.abs(result)))
    return errors, Chain(inner * float(np.abs(counts[0]).max(initial=1)), inner * most_alike)


def _usual(terms: Array) -> Array | None:
    """The value that most of the terms have, zeros apart, if there is one."""
    sample = terms.flat[:: terms.size // 1021 + 1]
    values, counts = np.unique(sample[sample != 0], return_counts=True)
    is_shared = counts.max(initial=0) > max(counts.sum() / 2, 1)
    return np.asarray(values[counts.argmax()]) if is_shared else None


def largest(array: Array) -> float:
    """Of its finite sizes."""
    if array.dtype.kind == "f":  # with no copy, which for a large array is most of the cost
        if math.isfinite(top := max(array.max(initial=0), -array.min(initial=0))):
            return float(top)
    return float(np.abs(finite(array)).max(initial=0))
