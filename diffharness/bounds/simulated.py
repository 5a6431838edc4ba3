"""The expectation for one result of a simulation.

A few runs give only a rough spread, so the test has stages. A result within the bound of one stage
passes, one that no error of that spread could excuse fails, and any other gets more runs. What
still fails is held against the other legal `choices`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..precision import Precision
from . import choices
from .arithmetic import finite, roundoff
from .base import Claim, Comparison, Expectation, Index
from .bounded import Bounded
from .exact import Copied
from .simulation import Simulation, least_spread, spreads_allowed
from .summation import largest
from .sums import Sum, Summed

STEPS = "rounding of the steps"

#: The spreads of error that all elements may share, as they do that of a rounded constant. It is
#: one whole rounding of a step that makes all of the spread.
SHARED = math.sqrt(3)

#: A result is no worse than another whose errors are at least half as large.
_NO_WORSE = 2

#: The quick stage passes a result within half of its bounds, since its four runs give twice the
#: true spread only 3 times in 1,000. It refuses one whose sum is 8 times its limit away.
_CLEARLY_RIGHT, _CLEARLY_WRONG = 0.5, 8


class Simulated:
    def __init__(
        self, simulation: Simulation, number: int, name: str, dtype: str, of: Array | None = None
    ) -> None:
        """Result `number`, in `dtype`. If it is a gradient, it is that `of` this input."""
        self._simulation, self._number, self._of = simulation, number, of
        self.name, self.dtype, self.value = name, dtype, simulation.values[number]
        self._is_float = dtypes.is_float(dtype)
        #: A gradient that is not finite is none, and each framework has its own convention there.
        self._free = (
            None if of is None or np.isfinite(self.value).all() else ~np.isfinite(self.value)
        )
        self._last: tuple[Array, Comparison] | None = None
        self._failed: Expectation | None = None
        #: What differences say of a reference's gradient that they do not confirm.
        self.derivative: Expectation | None = None
        #: What they say of some of the elements for which the reference has no gradient.
        self.gaps: Expectation | None = None
        #: The spread under an earlier upstream gradient. What is within that needs no runs.
        self.earlier: Array | None = None

    @functools.cached_property
    def empty(self) -> bool:
        if not self._is_float or not self.value.size:
            return True
        if self.value.any():
            return False
        others = self._simulation.elsewhere
        return others is not None and not others[self._number].any()

    def compare(self, got: Array) -> Comparison:
        if self._last is None or not np.array_equal(got, self._last[0]):
            self._last = None  # which frees its memory for this one
            with np.errstate(all="ignore"):
                comparison = self._compare(got)
                if comparison.ok and self.gaps:
                    at_gaps = self.gaps.compare(np.where(np.isfinite(got), got, self.gaps.value))
                    comparison = comparison if at_gaps.ok else at_gaps
                is_told = comparison.ok and not self._simulation.arithmetic.is_quick
                least = self._resolution(got) if is_told else None
            doubt = f"the reference's {self.name} is not the derivative of its output"
            warning = doubt if self.derivative else ""
            if self.gaps:
                lacking = np.count_nonzero(~np.isfinite(self.value))
                warning = f"the reference's {self.name} is not finite in {lacking:,} elements"
            self._last = (
                got,
                dataclasses.replace(comparison, resolution=least, warning=warning),
            )
        return self._last[1]

    def admits(self, got: Array) -> bool:
        with np.errstate(all="ignore"):
            if self._quick and self._quick.sums[0].ratio(got) > _CLEARLY_WRONG:
                return False
            return self._first.admits(got)

    def claims(self, index: Index) -> Sequence[Claim]:
        return (self._failed or self._first).claims(index)

    def spread(self, stage: int = 0) -> Array:
        each = self._simulation.spreads(stage)[self._number].each
        each = each if self.earlier is None else np.maximum(each, self.earlier)
        return least_spread(self.value, each, self.dtype)

    def no_worse_than(self, other: Array) -> Expectation:
        """Admits errors like those of `other`, the reference's own result in the dtype."""
        if other.shape != self.value.shape or self.compare(other).ok:
            return self
        if not self._is_float:
            return Copied([self.value, other], "int64")
        with np.errstate(all="ignore"):
            error = np.abs(other - self.value)
            # Where it is far off, as after an overflow, it excuses only that very failure.
            size = finite(np.abs(self.value))
            is_far = ~(error <= (size + size.mean()) / 4) & (other != self.value)
            error, spread = finite(error) * ~is_far, self.spread(len(self._simulation.stages) - 1)
            near = np.where(is_far, self.value, other)
            excess = math.sqrt(np.mean(finite(error / spread) ** 2))
            bound = spreads_allowed(error.size) * spread * max(excess * _NO_WORSE, 1)
            sums = [
                dataclasses.replace(
                    each,
                    limit=each.limit
                    + _NO_WORSE * abs(each.of(near) - each.expected)
                    + spreads_allowed(1) * float(np.linalg.norm(each.weights * error)),
                )
                for each in self._first.sums
            ]
        return Summed(
            self.within(np.maximum(bound, _NO_WORSE * error)),
            sums,
            self._free,
            np.where(is_far, other, self.value),
        )

    def within(self, bound: Array) -> Bounded:
        return Bounded(self.value, {STEPS: np.asarray(bound)}, Precision.of(self.dtype))

    @functools.cached_property
    def _first(self) -> Summed:
        if self.earlier is not None:
            spread = least_spread(self.value, self.earlier, self.dtype)
            return Summed(self.within(spreads_allowed(spread.size) * spread), (), self._free)
        return self._at(0, False) if self._is_float else Summed(Copied([self.value], "int64"))

    @functools.cached_property
    def _quick(self) -> Summed | None:
        return self._at(-1, False) if self._simulation.is_quick and self._is_float else None

    def _at(self, stage: int, surely: bool) -> Summed:
        """`surely` allows for the error of the spreads themselves."""
        found, spread = self._simulation.spreads(stage)[self._number], self.spread(stage)
        runs, runs_of_sum = (found.runs, found.runs_of_sum) if surely else (math.inf, math.inf)
        weights = self._without_overflows(found.weights, spread)
        terms = np.asarray(weights * finite(self.value))
        stored, expected = roundoff(self.dtype) * np.linalg.norm(terms), float(terms.sum())
        shared = float(np.vdot(np.abs(weights, out=terms), finite(spread)))
        limit = spreads_allowed(1, runs_of_sum) * max(found.of_sum, float(stored) / math.sqrt(3))
        total = Sum(
            weights,
            expected,
            limit + SHARED * shared,
            f"over all its elements, {self.name} is {{factor}} times the right result",
        )
        if surely:
            spread = _multiplied_out(self.value, spread)
        if surely and found.runs < self._simulation.stages[-1]:
            spread = spread + finite(spread).mean()  # few runs may miss a kink nearby
        bound = np.multiply(spread, spreads_allowed(spread.size, runs), out=terms)
        return Summed(self.within(bound), [total], self._free)

    def _without_overflows(self, weights: Array, spread: Array) -> Array:
        """An element that may rightly be stored as infinity has no part in a sum."""
        most, allowed = Precision.of(self.dtype).largest, spreads_allowed(spread.size)
        if largest(self.value) + allowed * largest(spread) <= most:
            return weights
        return np.where(np.abs(self.value) + allowed * finite(spread) > most, 0.0, weights)

    def _compare(self, got: Array) -> Comparison:
        if self._quick and self._quick.sums[0].ratio(got) <= _CLEARLY_RIGHT:
            if (comparison := self._quick.compare(got)).worst <= _CLEARLY_RIGHT:
                return comparison
        expectation, last = self._first, len(self._simulation.stages) - 1
        comparison = expectation.compare(got)
        has_wrong_elements = not comparison.note and not self._simulation.is_large
        for stage in range(last + 1) if self._is_float and not comparison.ok else ():
            is_new = stage > 0 or self.earlier is not None
            if is_new and stage < last and (comparison := self._at(stage, False).compare(got)).ok:
                break
            expectation = self._at(stage, True)
            comparison = expectation.compare(got)
            # More runs are also needed to say which elements are wrong, unless it is plain.
            is_plain = not (has_wrong_elements and comparison.note)
            if stage < last and comparison.worst > _NO_WORSE and is_plain:
                break
        if comparison.ok:
            return comparison
        self._failed = expectation
        if not self._simulation.decisions and self._of is None:
            return comparison
        bound = self.spread(stage) * spreads_allowed(got.size, 96) if self._is_float else None
        legal = choices.Search(self._simulation, self._number, expectation, bound, self._of)
        comparison, self._failed = legal.compare(got)
        return comparison

    def _resolution(self, got: Array) -> float | None:
        """The least constant factor that fails at once."""
        if not self._is_float or self.earlier is not None or self.empty:
            return None
        simulation, (total,) = self._simulation, self._first.sums
        found = simulation.spreads(0)[self._number]
        if found.each.any():
            sure = spreads_allowed(1, found.runs_of_sum) - spreads_allowed(1)
            limit = total.limit + sure * found.of_sum + abs(total.of(got) - total.expected)
            least = 1.25 * limit / total.expected if total.expected > 0 else math.inf
        else:  # a copy
            least = 4 * roundoff(self.dtype) if finite(self.value).any() else math.inf
        # Other choices excuse more, by about as much as a few of them move the result.
        may_choose = simulation.decisions or (self._of is not None and not simulation.is_large)
        weights = found.weights if found.each.any() else finite(self.value)
        for others in filter(None, map(simulation.otherwise, range(4 if may_choose else 0))):
            moved = np.vdot(weights, finite(others[self._number] - self.value))
            least = max(least, abs(6 * moved / np.vdot(weights, finite(self.value))))
        return float(least)


def _multiplied_out(value: Array, spread: Array) -> Array:
    """The spread if a product of two sums is multiplied out, as a parallel scan's gradient is.

    Where the sums cancel by the factors a and b, the product loses c = a + b times the usual
    digits, and multiplied out ab, which is at most c**2 / 4. It then errs no more than the usual
    element does, so a formula that cancels everywhere gains nothing.
    """
    is_inexact = (spread > 0) & np.isfinite(spread) & np.isfinite(value)
    if not is_inexact.any():
        return spread
    lost = spread / np.abs(value)
    usual, usual_loss = (np.median(each[is_inexact]) for each in (spread, lost))
    return np.fmax(spread, np.minimum(finite(spread) * lost / (4 * usual_loss), usual))
