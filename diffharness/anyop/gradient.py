"""Tests of the gradient of one input: against the reference's own, or against differences."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from ..bounds import Bounded
from ..dtypes import Array
from ..engine.evidence import Evidence
from ..precision import Precision
from . import directions, elements
from .differences import Differences
from .directions import Projection
from .estimate import JUMP, Estimate, Response
from .probe import Operand, coarsest, finite, norm, signs, typical
from .verdicts import ReferenceFault, Sighting

#: Random directions at each of the two step lengths. One shows a single wrong element; errors
#: in many can cancel along one direction, but not along six.
_RANDOM_DIRECTIONS = 3

#: Halvings in the search for a wrong element: enough for the largest array.
_HALVINGS = 28

_RANDOM, _ALIGNED, _TIES = "a random direction", "itself", "a direction that keeps ties"
_TIES_CAUSE = "the gradients of tied elements do not add up to the gradient of their maximum"


@dataclasses.dataclass(frozen=True)
class Gradient:
    """The gradient of one input, and how the function's own responds to rounding."""

    name: str
    #: Its input's place among the arrays, and in the author's list.
    index: int
    number: int
    operand: Operand
    dtype: str
    own: Response
    #: Whether no kink is within rounding of the inputs.
    smooth: bool
    #: Whether all inputs and outputs are finite. If not, a NaN may spread by a product with 0.
    defined: bool

    @functools.cached_property
    def free(self) -> Estimate:
        return self.own.estimate(self.dtype, smooth=self.smooth)

    def on_kinks(self, got: Array) -> Sighting:
        """On a kink, a gradient lies between those nearby, or between them and zero."""
        spread, centre = self.own.free, finite(self.own.value)
        low, high = np.minimum(centre + spread.least, 0), np.maximum(centre + spread.most, 0)
        # Jiggles do not show every side of a kink, nor every place in a crowd of near ties.
        slack = (high - low) / 2 + 2 * typical(high - low) + float(self.free.bound.min())
        # Kinks that an input meets exactly lie at small round values.
        values = self.operand.values
        judged = (np.abs(values) <= 8) & (values * 4 == np.rint(values * 4))
        judged = judged & ~spread.edge & np.isfinite(got) & (high > low)
        parts = {"gradients nearby": np.where(judged, slack, np.inf)}
        legal = Bounded(centre, parts, Precision.of(self.dtype), span=(low, high))
        evidence = Evidence(self.name, got, legal.compare(finite(got)))
        return Sighting(evidence, cause="the gradient on a kink is not between those beside it")

    def tie_allowance(self, step: Array, tied: Estimate, stepped: bool) -> dict[str, float]:
        parts = directions.allowance(step, tied, random=False)
        if not stepped:  # equal elements may be cancelling, and then their rounding counts
            parts["cancellation"] = float(np.sum(np.abs(step) * self.own.free.reach))
        return parts


class AgainstGradient:
    """The reference differentiates itself, so every element has a value."""

    def __init__(
        self, gradient: Gradient, reference: Response, oracle: str, rng: np.random.Generator
    ) -> None:
        self._gradient, operand = gradient, gradient.operand
        dtype = coarsest(gradient.dtype, oracle)
        self._estimate, tied = reference.estimate(dtype), reference.estimate(dtype, tied=True)
        self._constant = not (finite(reference.value).any() or reference.free.reach.any())
        # The two may share a tie differently, and the reference's jiggles miss some members.
        repeated = operand.group_sizes[operand.groups] > 1
        ties = repeated & (gradient.own.free.reach > JUMP * np.abs(finite(gradient.own.value)))
        self._ties = np.where(ties & (not gradient.smooth), 1.25 * gradient.own.free.reach, 0.0)
        # Where the function jumps or ends, each framework has a convention of its own.
        self._open = ~operand.movable
        lengths = (operand.movable & np.isfinite(reference.value)).astype(float)
        step = directions.among_ties(operand, self._estimate, tied, lengths, rng)
        expected = float(np.sum(step * finite(reference.value)))
        parts = gradient.tie_allowance(step, tied, reference.stepped)
        self._tied = Projection(_TIES, step, expected, parts)

    def sight(self, got: Array) -> list[Sighting]:
        gradient, expected = self._gradient, self._estimate.value
        # Without a derivative, any answer is a convention.
        neither = ~np.isfinite(expected) & ~np.isfinite(got)
        either = ~np.isfinite(expected) | ~np.isfinite(got)
        excused = self._open | (neither if gradient.defined else either)
        ReferenceFault.refuse_nan(gradient.name, np.isnan(expected) & ~excused)
        got = np.where(excused, expected, got)
        sightings = elements.floating(gradient.name, got, self._estimate, ties=self._ties)
        sightings.append(
            elements.along(gradient.name, gradient.number, got, self._tied, _TIES_CAUSE)
        )
        if self._constant and not excused.all():
            sightings.append(elements.exact(gradient.name, got))
        return sightings


class AgainstDifferences:
    """Differences give the gradient's sum along a direction, for four calls at any size."""

    def __init__(
        self, gradient: Gradient, differences: Differences, rng: np.random.Generator
    ) -> None:
        self._gradient, self._differences, self._rng = gradient, differences, rng
        own, free, operand = gradient.own, gradient.free, gradient.operand
        self._tied = own.estimate(gradient.dtype, tied=True)
        self._lengths = differences.lengths(gradient.index)
        usable = np.isfinite(own.value) & ~own.free.edge
        steps = []
        for lengths, power in zip((each * usable for each in self._lengths), (0.5, 3), strict=True):
            even = directions.evened(lengths, free.bound)
            steps += [
                (_RANDOM, even * signs(rng, even.shape) / 1.5) for _ in range(_RANDOM_DIRECTIONS)
            ]
            steps.append((_ALIGNED, even * directions.aligned(free, power)))
            steps.append((_TIES, directions.among_ties(operand, free, self._tied, lengths, rng)))
        measured = ((step, self._project(kind, step)) for kind, step in steps if step.any())
        self._projections = [(step, each) for step, each in measured if each is not None]

    def sight(self, got: Array) -> list[Sighting]:
        gradient = self._gradient
        if not np.isfinite(got).all() and (undefined := self._not_finite(got)):
            return [undefined]
        sightings = []
        for step, projection in sorted(self._projections, key=lambda each: -each[1].ratio(got)):
            cause = None
            if projection.ratio(got) > 1:
                projection = self._confirm(step, projection, got)
            if projection.ratio(got) > 1:
                projection, cause = self._explain(step, projection, got)
            sightings.append(elements.along(gradient.name, gradient.number, got, projection, cause))
            if not sightings[-1].evidence.comparison.ok:
                excuse = elements.RUNNING_SUM if self._as_running_sum(got) else None
                return [*sightings[:-1], dataclasses.replace(sightings[-1], excuse=excuse)]
        # Zero is the point of the case if no step moves the outputs at all.
        if not got.any() and any(_flat(projection) for _, projection in self._projections):
            sightings.append(elements.exact(gradient.name, got))
        return sightings

    def _project(self, kind: str, step: Array) -> Projection | None:
        slope = self._differences.along(self._gradient.index, step)
        if slope is None or not (length := norm(slope.step)):
            return None
        direction = slope.step / length
        if kind == _TIES:
            parts = self._gradient.tie_allowance(direction, self._tied, self._gradient.own.stepped)
        else:
            parts = directions.allowance(direction, self._gradient.free, random=kind == _RANDOM)
        parts |= {name: part / length for name, part in slope.parts.items()}
        return Projection(kind, direction, slope.value / length, parts)

    def _confirm(self, step: Array, projection: Projection, got: Array) -> Projection:
        """Measures the error of the differences directly, before the gradient takes the blame.

        An error of the gradient is the same at every step length, and theirs is not. One stencil
        cannot tell when many kinks, or the roundings of one output, cancel within it.
        """
        others = [self._project(projection.kind, step * share) for share in (0.83, 0.61)]
        misses = [each.of(got) - each.expected for each in (projection, *others) if each]
        change = 2 * (max(misses) - min(misses)) if all(others) else math.inf
        parts = {**projection.parts, "change with the step": change}
        return dataclasses.replace(projection, parts=parts)

    def _as_running_sum(self, got: Array) -> bool:
        """Whether the errors are scattered as those of a long sum in a half type are."""
        every, excess = [each for _, each in self._projections], self._gradient.free.excess
        for each in every:
            if abs(each.of(got) - each.expected) > each.bound + norm(each.direction * excess):
                return False
        gain = min(every, key=lambda each: each.resolution)
        factor = gain.of(got) / gain.expected if gain.expected else math.inf
        rest = np.array([e.of(got) - factor * e.expected for e in every if e.kind == _RANDOM])
        scatter = norm(rest) / math.sqrt(max(rest.size, 1))
        return bool(excess.any()) and elements.no_gain(gain, got, scatter)

    def _explain(
        self, step: Array, projection: Projection, got: Array
    ) -> tuple[Projection, str | None]:
        """A wrong factor if there is one, and else a wrong element if halving finds one."""
        if projection.kind == _TIES:
            others = (each.ratio(got) for _, each in self._projections if each.kind != _TIES)
            if max(others, default=0) <= 1:
                return projection, _TIES_CAUSE
        finest = min((each for _, each in self._projections), key=lambda each: each.resolution)
        if got.size > 1 and finest.resolution < 1 / 4:
            factor = finest.of(got) / finest.expected
            if not got.any() or all(each.ratio(got / factor) <= 1 for _, each in self._projections):
                return projection, elements.describe_factor(factor)
        return projection, self._find_element(step, got)

    def _find_element(self, step: Array, got: Array) -> str | None:
        places = np.flatnonzero(step)
        for _ in range(_HALVINGS):
            halves = []
            for half in np.array_split(places, min(2, places.size)):
                part = np.zeros(step.shape)
                part.flat[half] = step.flat[half]
                if each := self._project(_RANDOM, part):
                    halves.append((each.ratio(got), half, each))
            if not halves:
                return None
            ratio, places, found = max(halves, key=lambda each: each[0])
            if places.size == 1:
                index = np.unravel_index(places[0], step.shape)
                numeric = found.expected / found.direction[index]
                wrong = f"{self._gradient.name}{[int(i) for i in index]} is {got[index]:.6g}"
                return f"{wrong}, where differences give {numeric:.6g}" if ratio > 1 else None
        return None

    def _not_finite(self, got: Array) -> Sighting | None:
        """A NaN or an infinity is wrong where the function has a slope that the dtype holds."""
        gradient, suspect = self._gradient, ~np.isfinite(got) & self._gradient.operand.movable
        if not gradient.defined or not suspect.any():
            return None
        for place in dict.fromkeys(self._rng.choice(np.flatnonzero(suspect), 8).tolist()):
            step = np.zeros(got.shape)
            step.flat[place] = self._lengths[0].flat[place]
            slope = self._differences.along(gradient.index, step)
            if slope is None or not (length := abs(float(slope.step.flat[place]))):
                continue
            numeric, rough = slope.value / length, slope.parts["kinks and curvature"] / length
            error = sum(slope.parts.values()) / length
            straight = rough <= max(abs(numeric) / 16, error - rough)
            # A square of the slope may be an intermediate.
            if straight and abs(numeric) + error < math.sqrt(Precision.of(gradient.dtype).largest):
                expected = finite(got)
                expected.flat[place] = numeric
                shown = np.where(step != 0, got, expected)
                parts = {"differences": np.full(got.shape, error)}
                legal = Bounded(expected, parts, Precision.of(gradient.dtype))
                cause = "a 0 * inf or 0 / 0 in the backward pass, where the function is smooth"
                return Sighting(Evidence(gradient.name, shown, legal.compare(shown)), cause=cause)
        return None


def _flat(projection: Projection) -> bool:
    return projection.expected == 0 and projection.parts["kinks and curvature"] == 0
