"""Runs of one program: exact, with simulated rounding, and with other legal choices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..errors import stop_if_out_of_memory
from .arithmetic import Arithmetic, finite, is_representable, roundoff
from .rounding import GAIN, Notes, Program, Rounding
from .summation import largest

#: The chance that a right result fails one test, if every step rounds as much as it may.
FALSE_ALARM = 1e-6

#: How many runs there are in all, at each stage. Only a result that fails one needs the next.
#: A small one skips the first, since its runs cost little and its sum needs more of them.
_STAGES, _LARGE = (6, 20, 96), 2**16

#: The runs of the quick stage, which comes before those.
_QUICK_RUNS = 4

#: The runs that only choose the weights of a result's sum.
_PILOT = 2

#: What moves an input off a kink or a tie, over its size. No dtype but float64 would notice.
NUDGE = 2.0**-38


def spreads_allowed(tests: int, runs: float = math.inf) -> float:
    """How many spreads a right error stays within, in all of so many tests, if the spread is that
    of so many runs. Student's t has at most (1 + t**2 / runs) ** (-runs / 2) beyond t."""
    exponent = 2 * math.log(2 * max(tests, 1) / FALSE_ALARM)
    return math.sqrt(exponent if math.isinf(runs) else runs * math.expm1(exponent / runs))


@dataclass(frozen=True)
class Spread:
    """The root mean square error of each element of a result, and of their weighted sum."""

    each: Array
    runs: int
    weights: Array
    of_sum: float
    runs_of_sum: int


class Simulation:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[Array],
        arithmetic: Arithmetic,
        movable: Sequence[int] = (),
    ) -> None:
        """The inputs at `movable` may be on a kink or a tie that matters."""
        self.program, self.inputs, self.arithmetic = program, inputs, arithmetic
        self.movable, self.notes = movable, Notes()
        exact = Rounding(arithmetic, self.notes)
        self.values = [
            np.asarray(y, order="C") if y.dtype == float else dtypes.exact(y)
            for y in program(inputs, exact)
        ]
        self.decisions = exact.decisions
        self.is_large = sum(each.size for each in [*inputs, *self.values]) > _LARGE
        self.stages = _STAGES[0 if self.is_large else 1 :]
        self._tallies = [_Tally(value, arithmetic.finest == "float64") for value in self.values]
        self._spreads: dict[int, list[Spread]] = {}
        self.is_quick = arithmetic.is_quick and not self.is_large
        self._others: dict[int, Sequence[Array] | None] = {}

    def exact(self, inputs: Sequence[Array]) -> Sequence[Array] | None:
        """The results at other inputs. Here and below, None for a run that fails."""
        return self._run(inputs, Rounding(self.arithmetic))

    def spreads(self, stage: int) -> Sequence[Spread]:
        """Stage -1 is the quick one."""
        for runs in [_QUICK_RUNS] * self.is_quick + [*self.stages[: stage + 1]]:
            if runs in self._spreads:
                continue
            for run in range(max(self._spreads, default=0), runs):
                rng = np.random.default_rng([run, 1])
                results = self._run(
                    self.inputs, Rounding(self.arithmetic, self.notes, rng, self.decisions)
                )
                results = results or [np.full(each.shape, np.nan) for each in self.values]
                for number, tally in enumerate(self._tallies):
                    others = [*self.inputs, *results[number + 1 :]]
                    is_shared = any(np.may_share_memory(results[number], each) for each in others)
                    tally.add(results[number], is_shared or not results[number].flags.c_contiguous)
                del results, others
            self._spreads[runs] = [tally.spread() for tally in self._tallies]
        return self._spreads[runs]

    def otherwise(self, run: int) -> Sequence[Array] | None:
        """The exact results under the discrete choices that one rounded run makes."""
        if run in self._others:
            return self._others[run]
        chooser = Rounding(self.arithmetic, self.notes, np.random.default_rng([run, 2]))
        chooser.ties = {0: 1, 1: -1}.get(run, 0)
        inputs = [
            nudged(each, chooser.tie_breaks(each.shape)) if index in self.movable else each
            for index, each in enumerate(self.inputs)
        ]
        results = self._run(inputs, chooser)
        if results and not self.program.is_opaque:
            results = self._run(inputs, Rounding(self.arithmetic, decided=chooser.decisions))
        elif results:  # its floating results have their jumps in their spread
            pairs = zip(self.exact(inputs) or self.values, results, strict=True)
            results = [exact if exact.dtype.kind == "f" else index for exact, index in pairs]
        if not self.is_large:
            self._others[run] = results
        return results

    @functools.cached_property
    def elsewhere(self) -> Sequence[Array] | None:
        """The results at quite other inputs, which tell a constant from a coincidence."""
        return self.exact([x * 0.63 + 0.29 if x.dtype.kind == "f" else x for x in self.inputs])

    def _run(self, inputs: Sequence[Array], rounding: Rounding) -> Sequence[Array] | None:
        try:
            results = self.program(inputs, rounding)
        except Exception as error:
            stop_if_out_of_memory(error)
            return None
        fits = [each.shape for each in results] == [each.shape for each in self.values]
        return results if fits else None


def nudged(array: Array, directions: Array | float) -> Array:
    size = finite(np.abs(array))
    usual = size.mean() if size.any() else 1
    return np.asarray(array + NUDGE * directions * np.where(size, size, usual))


def least_spread(value: Array, spread: Array, dtype: str) -> Array:
    """At least that of storing the value, unless it is a copy that the dtype holds."""
    least = np.asarray(finite(np.abs(value)))
    least *= roundoff(dtype) / math.sqrt(3)
    if not spread.all():
        least *= (spread > 0) | ~is_representable(value, dtype)
    return np.maximum(spread, least, out=least)


class _Tally:
    """The sums of squares of one result's errors, or their roots where a square may be out of
    range. That is slower."""

    def __init__(self, value: Array, is_wide: bool) -> None:
        self._value, self._has_roots = value, is_wide or largest(value) > 1e100
        self._totals = np.zeros(value.shape)
        self._weights: Array = np.zeros(0)
        self._runs, self._sums = 0, list[float]()
        self._lost: Array | int = 0

    def add(self, result: Array, is_shared: bool) -> None:
        is_spare = result.dtype == float and result.flags.writeable and not is_shared
        error = np.subtract(result, self._value, out=result if is_spare else None, dtype=np.float64)
        error = np.asarray(error)
        if not math.isfinite(error.sum()):
            self._lost = self._lost + (~np.isfinite(error) & np.isfinite(self._value))
            error = finite(error)
        self._runs += 1
        if self._runs > _PILOT:
            self._sums.append(float(np.vdot(self._weights, error)) / GAIN)
        if self._has_roots:
            np.hypot(self._totals, error, out=self._totals)
        else:
            self._totals += np.square(error, out=error)
        if self._runs == _PILOT:
            # Each element counts by how far it stands above its error, up to the usual height.
            height = np.asarray(finite(np.abs(self._value / self._each())))
            sample = height.ravel()[:: height.size // 4096 + 1]
            usual = np.median(sample[sample > 0]) if sample.any() else 0
            np.minimum(height, usual, out=height)
            height /= usual or 1
            height *= height
            self._weights = finite(np.divide(height, self._value, out=height))

    def spread(self) -> Spread:
        of_sum = float(np.linalg.norm(self._sums)) / math.sqrt(len(self._sums))
        return Spread(self._each(), self._runs, np.asarray(self._weights), of_sum, len(self._sums))

    def _each(self) -> Array:
        kept = self._runs - self._lost
        spread = np.array(self._totals) if self._has_roots else np.asarray(np.sqrt(self._totals))
        spread /= np.sqrt(kept) * GAIN
        np.copyto(spread, np.inf, where=kept * 4 <= self._runs)
        return spread
