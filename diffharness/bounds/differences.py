"""A gradient held against differences of the forward pass.

Differences give the gradient's sum along a direction in four runs, at any size. Where a sum
disagrees, and on kinks, single elements are measured too.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from .arithmetic import finite, roundoff
from .bounded import DIFFERENCES, Bounded
from .simulated import SHARED, Simulated
from .simulation import Simulation, spreads_allowed
from .sums import Sum, Summed

#: The step over an element's size, which balances rounding against curvature.
_STEPS = {"float64": 2.0**-21, "float32": 2.0**-8, "float16": 2.0**-3, "bfloat16": 2.0**-2}

_HASH = np.int64(0x5851F42D4C957F2D)

#: All elements of a small input are measured, and so many of a larger one.
_ALL, _SOME = 64, 16


@dataclass(frozen=True)
class _Slope:
    """The sum of the gradient times `step`."""

    step: Array
    central: float
    #: The error of that by rounding, and the most by kinks and curvature.
    rounding: float
    rough: float
    #: The same from either side alone, and the error of those by curvature.
    sides: tuple[float, float]
    bent: float


class Differences:
    def __init__(self, forward: Simulation, upstream: Mapping[int, Array]) -> None:
        """`upstream` is by the number of the output."""
        self._forward, self._upstream = forward, upstream
        self._dtype = forward.program.dtype
        self._is_fine = self._dtype == "float64"
        self._is_defined = all(np.isfinite(forward.values[n]).all() for n in upstream)
        self._rng = np.random.default_rng(3)

    def confirm(self, gradients: Mapping[int, Array]) -> bool:
        """A quick test of all these inputs' gradients at once. One that fails may be right."""
        forward, moves = self._forward, {}
        for index, gradient in gradients.items():
            # By a factor, so that zeros and ties stay, and equal inputs move together.
            x = forward.inputs[index]
            moves[index] = x.view(np.int64) * _HASH * 2.0**-85
            moves[index] *= finite(x)
            moves[index] *= np.isfinite(gradient)
        ends = [
            forward.exact(
                [x + sign * moves[n] if n in moves else x for n, x in enumerate(forward.inputs)]
            )
            for sign in (1, -1)
        ]
        if not ends[0] or not ends[1] or not self._is_fine:
            return False
        change = sum(np.vdot(g, finite(ends[0][n] - ends[1][n])) for n, g in self._upstream.items())
        terms = [finite(gradients[index]) * move for index, move in moves.items()]
        least = min((size for each in terms if (size := np.linalg.norm(each))), default=0)
        return bool(abs(change / 2 - sum(each.sum() for each in terms)) <= 1e-5 * least)

    @functools.cached_property
    def _errors(self) -> Array:
        """Of one run: those of the dtype under test, scaled to the one that it runs in."""
        forward, unit = self._forward, roundoff(self._dtype)
        scale, spreads = unit / roundoff(forward.arithmetic.dtype), forward.spreads(0)
        errors = (
            g * (scale * finite(spreads[n].each) + unit * np.abs(forward.values[n]))
            for n, g in self._upstream.items()
        )
        return np.concatenate([finite(np.abs(each)).ravel() for each in errors])

    def against(self, gradient: Simulated, index: int, thorough: bool) -> tuple[Summed, bool]:
        """What differences say of the gradient of input `index`, and whether `gradient` fits that.

        If `thorough`, its kinks are measured too.
        """
        x, claimed = self._forward.inputs[index], gradient.value
        known, size = np.isfinite(claimed), finite(np.abs(x))
        lengths = self._lengths(index)
        # Kinks that an input meets exactly lie at round values.
        is_round = ~np.isfinite(x) | ((size <= 8) & (size * 4 == np.rint(size * 4)))
        # Equal inputs move together, since all subgradients agree on that.
        together = np.sign(x.view(np.int64) * _HASH) * np.where(size, lengths, 0)
        smooth = known & ~is_round
        chosen = smooth if smooth.any() else known & np.isfinite(x)
        clear = np.abs(claimed) > 4 * gradient.spread()
        signs = (self._rng.choice([-1, 1], x.shape) for _ in range(0 if self._is_fine else 6))
        steps = [together * smooth, *(lengths * chosen * each for each in signs)]
        steps.append(lengths * chosen * np.where(clear, np.sign(claimed), 0))
        steps += [together * known * is_round, lengths * known * (x == 0)]
        found = [slope for step in steps if (slope := self._along(index, step))]
        doubted = [each for each in found if self._doubts(each, claimed)]
        cells = [
            self._some(is_round & known & thorough),
            self._some(~known & self._is_defined),
        ]
        if doubted or (thorough and not found):
            cells += [
                self._some(known, _ALL),
                self._bisect(index, doubted, claimed),
            ]
        sums = [self._sum(gradient, each) for each in found]
        chosen = np.unique(np.concatenate(cells))
        each, free = self._elements(gradient, index, lengths, chosen, bool(doubted))
        expectation = Summed(each, sums, free)
        return expectation, expectation.admits(claimed)

    def at_gaps(self, gradient: Simulated, index: int) -> Summed | None:
        """What differences say of elements that are not finite, where the function is smooth."""
        gaps = ~np.isfinite(gradient.value) & self._is_defined
        if not gaps.any():
            return None
        each, free = self._elements(gradient, index, self._lengths(index), self._some(gaps), True)
        return None if free.all() else Summed(each, free=free)

    def _lengths(self, index: int) -> Array:
        """No step crosses zero, and in float64 none is too short to be felt beside the others."""
        size = finite(np.abs(self._forward.inputs[index]))
        usual = size.mean() if size.any() else 1.0
        lengths = _STEPS[self._dtype] * np.where(size, np.minimum(usual + size, 64 * size), usual)
        return lengths if self._is_fine else np.minimum(lengths, np.where(size, size, usual) / 4)

    def _along(self, index: int, step: Array) -> _Slope | None:
        """The five-point stencil. None if it leaves the domain, or is too coarse to tell."""
        forward = self._forward
        x, points, changes = forward.inputs[index], [], []
        if not step.any():
            return None
        for multiple in (1, -1, 2, -2):
            # An infinity has a slope of 0 if any huge number does as well.
            point = np.where(np.isinf(x) & (step != 0), np.sign(x) * 1e30, x + multiple * step)
            if not self._is_fine:
                point = point.astype(dtypes.by_name(self._dtype)).astype(np.float64)
            results = forward.exact([*forward.inputs[:index], point, *forward.inputs[index + 1 :]])
            if results is None:
                return None
            points.append(np.where(np.isfinite(x), point, multiple * step))
            moves = (
                np.where(g == 0, 0, g * (results[n] - forward.values[n])).ravel()
                for n, g in self._upstream.items()
            )
            changes.append(np.concatenate(list(moves)))
        a, b, c, d = changes
        # A kink or a jump anywhere within the stencil makes the third and fourth differences, so
        # weighted, at least as large as the error that it causes.
        third, fourth = 0.75 * ((c - d) - 2 * (a - b)), 0.25 * ((c + d) - 4 * (a + b))
        errors = np.abs(third) + np.abs(fourth)
        if not np.isfinite(errors.sum()):
            return None
        # Outputs that did not move have no error, unless none did.
        moved = (a != 0) | (b != 0) | (c != 0) | (d != 0)
        noise = self._errors[moved] if moved.any() else self._errors.max(initial=0, keepdims=True)
        noise = np.linalg.norm(noise) + roundoff(self._dtype) * np.linalg.norm(c)
        rounding = spreads_allowed(1) * float(noise)
        signed = 4 * np.linalg.norm(errors) + abs(third.sum()) + abs(fourth.sum())
        p, q, r, s = points
        return _Slope(
            step=np.asarray(finite((8 * (p - q) - (r - s)) / 12)),
            central=float((8 * (a - b) - (c - d)).sum()) / 12,
            rounding=rounding,
            rough=float(min(errors.sum(), signed)),
            sides=(float((4 * a - c).sum()) / 2, float((d - 4 * b).sum()) / 2),
            bent=2 * float(np.abs(c - 2 * a).sum() + np.abs(d - 2 * b).sum()),
        )

    def _error(self, slope: _Slope) -> float:
        """Kinks in one output can cancel in its differences. Fine ones can afford a wide margin."""
        return slope.rounding + (256 if self._is_fine else 2) * slope.rough

    def _doubts(self, slope: _Slope, claimed: Array) -> bool:
        terms = finite(claimed) * slope.step
        error = self._error(slope) + 1e-9 * float(np.linalg.norm(terms))
        return bool(abs(terms.sum() - slope.central) > error)

    def _sum(self, gradient: Simulated, slope: _Slope) -> Sum:
        """An error that the dtype under test could not show is none."""
        spread = finite(slope.step * gradient.spread())
        is_aligned = (slope.step * finite(gradient.value) >= 0).all()
        allowed = spreads_allowed(1) * np.linalg.norm(spread)
        allowed += SHARED * np.abs(spread).sum() * is_aligned
        length = float(np.linalg.norm(slope.step)) or 1.0
        expected, limit = slope.central / length, float(allowed + self._error(slope)) / length
        words = (
            f"along a direction, {gradient.name} sums to {{found}}, "
            f"where differences give {expected:.7g} within {limit:.2g}"
        )
        return Sum(slope.step / length, expected, limit, words)

    def _some(self, mask: Array, all_up_to: int = _SOME) -> Array:
        cells = np.flatnonzero(mask)
        return cells if cells.size <= all_up_to else self._rng.choice(cells, _SOME, replace=False)

    def _bisect(self, index: int, doubted: Sequence[_Slope], claimed: Array) -> Array:
        """An element to which much of a wrong sum is due."""
        if not doubted or claimed.size <= _ALL:
            return np.zeros(0, int)
        step = doubted[0].step
        cells = np.flatnonzero(step)
        miss = float(np.vdot(step, finite(claimed))) - doubted[0].central
        while cells.size > 1:
            first, second = np.array_split(cells, 2)
            part = np.zeros(step.shape)
            part.flat[first] = step.flat[first]
            slope = self._along(index, part)
            own = float(np.vdot(part, finite(claimed))) - slope.central if slope else 0
            cells, miss = (first, own) if abs(own) > abs(miss - own) else (second, miss - own)
        return cells

    def _elements(
        self, gradient: Simulated, index: int, lengths: Array, cells: Array, is_doubted: bool
    ) -> tuple[Bounded, Array]:
        """Each of these lies between its slopes on either side. The others are free."""
        x, value = self._forward.inputs[index], np.array(finite(gradient.value))
        low, high, error = value.copy(), value.copy(), np.zeros(value.shape)
        free = np.ones(value.shape, bool)
        for cell in cells:
            step = np.zeros(value.shape)
            step.flat[cell] = lengths.flat[cell]
            slope = self._along(index, step)
            if slope is None or not (length := slope.step.flat[cell]):
                continue
            left, right = sorted(side / length for side in slope.sides)
            is_smooth = right - left <= (slope.bent + 8 * slope.rounding) / length
            # Without a derivative, a NaN is a convention. So is an overflow of its square.
            if not np.isfinite(gradient.value.flat[cell]) and not (is_smooth and abs(left) < 1e9):
                continue
            # One of a tie, as at a median, may get a gradient though it moves nothing on its own.
            is_tied = (x == x.flat[cell]).sum() > 1 and np.isfinite(gradient.value.flat[cell])
            if is_smooth and is_tied and not is_doubted:
                continue
            central = slope.central / length
            if is_smooth and self._error(slope) < slope.bent:
                left, right, miss = central, central, self._error(slope)
            else:
                miss = slope.bent + 4 * slope.rounding
            if not np.isfinite(gradient.value.flat[cell]):  # it has no spread either
                miss += 64 * roundoff(gradient.dtype) * abs(slope.central)
            value.flat[cell], low.flat[cell], high.flat[cell] = central, left, right
            error.flat[cell], free.flat[cell] = miss / length, False
        own = gradient.within(spreads_allowed(value.size) * finite(gradient.spread()))
        parts = {**own.parts, DIFFERENCES: error}
        return dataclasses.replace(own, value=value, parts=parts, span=(low, high)), free
