"""How far rounding can move a sum, in any order of its terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..dtypes import Array
from .arithmetic import Kind, finite

_Run = Callable[[Sequence[Array]], Sequence[Array]]

#: The most powers of two, among the sizes of a sum's elements, whose lost terms are added up.
_BINADES = 24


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
    run: _Run,
    operands: Sequence[Array],
    results: Sequence[Array],
    unit: float,
    is_narrow: bool,
    inner: float,
) -> tuple[list[tuple[Array, Array, Array]], Chain]:
    """A sum is linear in each operand, so squares give that of its squared terms, and ones their
    number. The worst order is one by one, where each partial sum is rounded. Each term is a sum of
    `inner` others. Errors are in the partial sums' `unit`, and come with the longest chain."""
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
    length = max(operands[0].size / max(results[0].size, 1), 1) if kind is Kind.MEAN else 1
    chain = inner * float(np.abs(counts[0]).max(initial=1))
    swamped = _swamped(run, operands, results, unit * length, chain * length)
    for result, square, count, scale, dropped in zip(
        results, squares, counts, units, swamped, strict=True
    ):
        total, square, count = finite(np.abs(result) / scale) ** 2, np.abs(square), np.abs(count)
        # Terms that the sum cannot tell apart are all rounded the same way.
        alike = total > count * square * (1 - np.maximum(1e-3, (4 * count * unit * is_narrow) ** 2))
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
            square, count = square * count / length, count * max(length, 32)
        shared = np.maximum(alike * total / 12**2, np.square(drift)) * count**2
        variance = count * inner * (total / 3 + square / 2) + square + shared
        error, terms = (finite(np.sqrt(each) * scale) for each in (variance, square))
        if dropped is not None:
            error = np.hypot(error, finite(dropped / unit))
        errors.append((error, terms, np.abs(result)))
    return errors, Chain(chain, inner * most_alike)


def _swamped(
    run: _Run, operands: Sequence[Array], results: Sequence[Array], unit: float, length: float
) -> Sequence[Array | None]:
    """What each result loses if its largest terms come first, as the peak of a softmax may.

    A term below half a unit in the last place of the partial sum is then lost whole, and such
    losses of one sign add up. A product is taken to be that small if one factor makes it so beside
    the usual size of the others. A share below 1 / (10 * sqrt(n)) is within the random error.
    """
    samples = [np.abs(finite(sample_of(each))) for each in operands]
    samples = [each[each != 0] for each in samples]
    if len(results) != 1 or not all(each.size for each in samples):
        return [None] * len(results)
    means, lost = [float(each.mean()) for each in samples], None
    top = math.frexp(largest(results[0]))[1]
    for place, (operand, sample) in enumerate(zip(operands, samples, strict=True)):
        others = math.prod(means[:place] + means[place + 1 :]) or 1
        for power in range(top, top - _BINADES, -1):
            least = math.ldexp(0.5, power) * unit / others
            if np.mean(sample < least) ** 2 * length < 0.01:
                break
            here = np.frexp(np.abs(results[0]))[1] == power
            if here.any():
                small = np.asarray(np.where(np.abs(operand) < least, operand, 0), operand.dtype)
                (part,) = run([*operands[:place], small, *operands[place + 1 :]])
                most = np.fmin(finite(np.abs(part)), length * least * others)
                lost = np.maximum(0 if lost is None else lost, most * here)
    return [lost]


def sample_of(array: Array) -> Array:
    return array.flat[:: array.size // 1021 + 1]


def _usual(terms: Array) -> Array | None:
    """The value that most of the terms have, zeros apart, if there is one."""
    sample = sample_of(terms)
    values, counts = np.unique(sample[sample != 0], return_counts=True)
    is_shared = counts.max(initial=0) > max(counts.sum() / 2, 1)
    return np.asarray(values[counts.argmax()]) if is_shared else None


def largest(array: Array) -> float:
    """Of its finite sizes."""
    if array.dtype.kind == "f":  # with no copy, which for a large array is most of the cost
        if math.isfinite(top := max(array.max(initial=0), -array.min(initial=0))):
            return float(top)
    return float(np.abs(finite(array)).max(initial=0))
